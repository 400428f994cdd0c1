PREFIX = "hf:"
