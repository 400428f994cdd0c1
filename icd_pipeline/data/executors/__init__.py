"""Where shards get made: on this machine or on many."""
