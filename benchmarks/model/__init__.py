"""What a real model scores without the proxy and with it."""
