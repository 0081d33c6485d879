"""The exported signatures, the client, the embedded server, and the files for TF Serving."""
