"""The decoding loop: the compiled programs, and the host's code that drives them."""
