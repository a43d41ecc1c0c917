"""Long runs that `make test` leaves out: `make fuzz` and `make soak`."""
