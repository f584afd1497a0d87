"""A smooth additive model, made for the noise of `privacy.epsilon`."""
