"""Read what users have: tars, folders, tables and Hugging Face datasets."""
