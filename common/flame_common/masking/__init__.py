"""Secure aggregation: the double masking of Bonawitz et al. (2017), in its four steps.

1. Advertise and share. A site makes a key pair and a self-mask seed for one sum, and seals a
   Shamir share of each for its neighbours. This `Offer` rides on its reply to the sum before.
2. Mask. It adds its self mask, and adds or subtracts a mask agreed with each neighbour.
3. Unmask. Told who answered, it opens the seed shares of those and the key shares of the others,
   never both for one site. A late reply therefore keeps its self mask for ever.
4. The coordinator rebuilds those secrets and removes the masks that did not cancel.

This package holds what both sides need. A site's half is `flame_client.gate.masker`, and the
coordinator's is `flame_server.secure_sum`.
"""
