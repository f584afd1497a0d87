"""A hospital held out of a real federation."""

import json

from support.federation import consortium, files_in

QUICK = ["--set=trees.mode=none", "--set=linear.enabled=false", "--set=sites_alone=false"]


def test_the_server_waits_for_a_held_out_site_which_scores_and_gets_the_model(tmp_path):
    with consortium(tmp_path) as four:
        assert "Did you mean 'west'" in four.serve("--set=split.held_out=wset").ends(1)
        (four.kits / "west" / "policy.yaml").write_text("release_metrics: true")
        flags = ["--set=split.held_out=West", "--set=federation={quorum: 3, wait: 0}", *QUICK]
        server = four.serve(*flags, rounds=2)
        clients = four.clients(["north", "east", "south"])
        server.says("Awaited: west.")
        clients.append(four.client("west"))
        assert "On 150 rows held out at west" in server.ends()
        for client in clients:
            client.ends()
        metrics = json.loads((four.run / "metrics.json").read_text())
        assert metrics["sites"] == ["east", "north", "south"]
        assert four.models_at("west") == [files_in(four.run / "model")]
