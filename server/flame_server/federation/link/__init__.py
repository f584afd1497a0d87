"""The coordinator's end of the gRPC link: a Flower `Grid` over one stream for each hospital."""
