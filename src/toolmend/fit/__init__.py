"""The rules about a request: translation to Chat, rewrites and calibration. No I/O."""
