"""The stages of the pipeline, each a plain function from folders to folders."""
