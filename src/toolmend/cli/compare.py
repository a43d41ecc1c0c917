"""`toolmend compare`."""

import click


@click.command("compare", short_help="Put saved check runs side by side.")
@click.argument("runs", metavar="RUN...", nargs=-1, required=True)
@click.option("--markdown", is_flag=True, help="Print the table as Markdown.")
def command(runs: tuple[str, ...], markdown: bool) -> None:
    """Put saved runs of `toolmend check` side by side.

    Each RUN is a run's directory or its results.json. Exits with 1 if the last one regressed from
    the first.
    """
    from pathlib import Path

    from toolmend.check.reports.compare import compare_runs, load_run
    from toolmend.check.reports.markdown import escape, table
    from toolmend.cli.check_inputs import bad_usage
    from toolmend.cli.check_terminal import say, show_table

    try:
        comparison = compare_runs([load_run(Path(run)) for run in runs])
    except ValueError as error:
        raise bad_usage(str(error)) from error
    if markdown:
        for line in table(comparison.header, comparison.rows).split("\n"):
            say(line)
    else:
        show_table(comparison.header, comparison.rows)
    say()
    if comparison.has_counts:
        say("A count such as 2/3 is of the runs that passed.")
    for probe, reason in comparison.regressions.items():
        line = f"Regression in {probe}: {reason}"
        say(f"- {escape(line)}" if markdown else line)
    if not comparison.shared:
        say("The first and the last run have no probe in common, so nothing was compared.")
    elif len(runs) > 1 and not comparison.regressions:
        say("Nothing got worse from the first run to the last.")
    raise SystemExit(1 if comparison.regressions else 0)
