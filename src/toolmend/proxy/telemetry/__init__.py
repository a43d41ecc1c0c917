"""What the proxy tells of its work: the log, metrics, captures and pages."""
