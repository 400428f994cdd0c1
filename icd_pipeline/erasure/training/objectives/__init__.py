"""One file a training objective: a subclass of `base.Objective`, which `train.objective` names."""
