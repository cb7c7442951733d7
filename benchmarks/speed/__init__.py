"""hab-trainer beside stock TRL and transformers. Run it from the checkout: python -m benchmarks.speed --help"""
