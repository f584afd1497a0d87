"""Secure aggregation: the double masking of Bonawitz et al. (2017), with pair masks never opened.

1. Mask. A site adds a self mask, and adds or subtracts a mask agreed with each other site in the
   circle. With its answer go Shamir shares of the self mask's seed, one sealed for each site.
2. Unmask. If the whole circle answered, each site releases the keys to its shares. The coordinator
   rebuilds the seeds, so a site that fails at this step is not missed.

If a site did not answer, the paper opens its pair masks. That is safe only while colluders are
under a third of the sum, and a study here may go on with a bare majority of its sites. So the
coordinator asks the others again, as a new circle. There is then no list of survivors to lie about,
and no need for the paper's signed consistency check: pair masks depend on the circle and the
request, and cancel only if all honest sites were told the same.

The two steps cannot be one round trip. A site that sent its keys with its answer would have to take
every answer as opened, so after a dropout it could not answer the others' new circle. Nor can step
2 travel with the next request, which depends on this total.

What a coordinator can learn, whatever it says about who dropped out:

- From one sum, the total of the circle's honest sites and nothing finer, however many collude.
- From all sums of one question in a run, no single site's answer, provided that each honest site's
  `min_sites` is at least the colluders plus two. Sums are numbered. A site answers in rising order,
  unmasks only its latest, and after that joins no other circle. Of any totals that are combined,
  the earliest thus has two honest sites that are in none of the others (see `Circle.threshold`).

A coordinator that changes the question or the run can still subtract totals over different sites.

This package holds what both sides need. A site's half is `flame_client.gate.masker`, and the
coordinator's is `flame_server.federation.secure_sum`.
"""
