"""One file a training objective: a subclass of `base.Objective`, given to `train_model`."""
