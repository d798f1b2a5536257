"""How calls are spelled in gRPC, and the transport. The service speaks it from here too."""
