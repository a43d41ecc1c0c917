"""Requests to the endpoint under test, each in a process that can be killed."""
