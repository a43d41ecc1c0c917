"""What the scripted models write.

Each step waits for a cue that only the step before it can bring into the prompt, so a task ends
only if the tools, each call and each result all reach the model.
"""

import json

POEM = 'The "lantern" <swings> & sways,\n  über dem Fluß: LANTERN_9\n'
CLUE = "RIVER_7"
FINISHED = "The poem is copied."
STUCK = "I see no tool for that."


def json_call(name, arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def xml_call(name, arguments):
    values = (f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in arguments.items())
    return f"<tool_call>\n<function={name}>\n{''.join(values)}</function>\n</tool_call>"


def xml_call_without_opener(name, arguments):
    return xml_call(name, arguments).removeprefix("<tool_call>\n")


def script(steps, write_call, last_cue="LANTERN_9"):
    """`steps` maps each cue to a tool's name and arguments."""
    calls = {cue: write_call(*call) for cue, call in steps.items()}
    return {"": STUCK, **calls, last_cue: FINISHED}


def copy_the_poem(agent, project):
    """Read clue.txt, and then write poem.txt. The first cue is a word in the tools' schemas.

    Arguments are in their schema's order, or llama-server's grammar would forbid them.
    """
    (project / "clue.txt").write_text(CLUE)
    read, poem = "cat clue.txt", str(project / "poem.txt")
    return {
        "claude": {
            "dangerouslyDisableSandbox": ("Bash", {"command": read}),
            CLUE: ("Write", {"file_path": poem, "content": POEM}),
        },
        "codex": {
            "yield_time_ms": ("exec_command", {"cmd": read}),
            CLUE: ("exec_command", {"cmd": f"printf %s '{POEM}' > poem.txt"}),
        },
        "opencode": {
            "replaceAll": ("bash", {"command": read}),
            CLUE: ("write", {"content": POEM, "filePath": poem}),
        },
    }[agent]


def is_done(project, outcome):
    poem = project / "poem.txt"
    written = poem.exists() and poem.read_text("utf-8") == POEM
    return written and outcome.code == 0 and FINISHED in outcome.stdout
