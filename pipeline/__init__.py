"""The config, the command line, the definition of the pipeline, and its runners."""
