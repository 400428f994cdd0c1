"""What makes or checks one shard: build, annotate, recaption, mix and verify."""
