"""All that calls BoTorch or GPyTorch. Only `sampler` can be imported without loading them."""
