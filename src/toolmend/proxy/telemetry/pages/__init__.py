"""The pages under /_toolmend/. Only a trace in them holds conversation text."""
