"""The proxy's own words in a conversation, as a model must see them."""


def note(words):
    return f"[Automatic note, not from the user: {words}]"


def labelled(words):
    begins, ends = note("A system message follows."), note("The system message ends here.")
    return f"{begins}\n\n{words}\n\n{ends}"
