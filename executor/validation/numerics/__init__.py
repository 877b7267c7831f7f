"""What a tensor should be, how far another is from that, and how far it may be."""
