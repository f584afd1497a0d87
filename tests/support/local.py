"""The real ServerApp and ClientApp in one process, for tests that are not about the link."""

import json
import uuid
from pathlib import Path

from flame_client.app import app
from flame_client.link.stream import new_context
from flame_common.protocol.kit import Kit
from flame_common.transport import flower
from flame_server.api import Run
from flame_server.app import run_on
from flame_server.federation.link.grid import LinkGrid
from flame_server.simulation.launcher import run_simulation
from support.tables import QUICK, save


class LocalGrid(LinkGrid):
    """`intercept(site, message, answer)` may change, replace or (with None) drop a reply."""

    def __init__(self, sites, intercept=None):
        super().__init__(patient=False)
        self.sites = sites
        self.contexts = {node: new_context(site) for node, site in enumerate(sites, start=2)}
        self.intercept = intercept or (lambda site, message, answer: answer())
        self.replies = {}

    def name_of(self, node_id):
        return Kit.open(Path(self.contexts[node_id].node_config["kit"]), "site").name

    def get_node_ids(self):
        return list(self.contexts)

    def push_messages(self, messages):
        ids = []
        for message in messages:
            ids.append(uuid.uuid4().hex)
            flower.set_message_id(message, ids[-1])
            node = message.metadata.dst_node_id
            reply = self.intercept(
                node - 1, message, lambda m=message, n=node: app(m, self.contexts[n])
            )
            if reply is not None:
                self.replies[ids[-1]] = reply
        return ids

    def pull_messages(self, message_ids):
        return [self.replies.pop(key) for key in message_ids if key in self.replies]

    def send_and_receive(self, messages, *, timeout=None):
        return self.pull_messages(self.push_messages(messages))


def simulate_locally(folder, settings, study=None, intercept=None, body=run_on):
    """`body(grid, run_config)` takes the ServerApp's place."""
    scratch = folder / "scratch"
    scratch.mkdir(parents=True)

    def runtime(authority, sites, run_config):
        body(LocalGrid(sites, intercept), run_config)

    run = run_simulation(study, settings, folder / "run", scratch, runtime)
    return Run(run.path, json.loads(run.metrics.read_text()) if run.metrics.exists() else {})


def study_on(folder, *tables, intercept=None, body=run_on, **settings):
    """A quick study. Write `network.rounds` as `network__rounds`."""
    settings = {key.replace("__", "."): value for key, value in settings.items()}
    settings = {**QUICK, "data": save(folder, *tables), **settings}
    if settings.get("privacy.epsilon"):
        settings.setdefault("privacy.seeded_noise", True)
    return simulate_locally(folder, settings, intercept=intercept, body=body)


def private_study_on(folder, *tables, **settings):
    """With the members that an ε has by default."""
    unset = {"network__rounds": None, "network__local_epochs": None, "trees__rounds": None}
    return study_on(folder, *tables, **unset | settings)


def rounds_of(folder, phase="network"):
    lines = map(json.loads, (folder / "rounds.jsonl").read_text().splitlines())
    return [line for line in lines if line["phase"] == phase]


def model_files(folder):
    return {path.name: path.read_bytes() for path in (folder / "model").iterdir()}


def kind_of(message):
    return message.content["fields"]["kind"]


def round_of(message):
    return json.loads(message.content["fields"]["request"]).get("round")
