"""The checker: probes, a strict reader, a disposable HTTP worker, and reports."""
