"""`toolmend demo`."""

import click


@click.command("demo", short_help="Check a faulty endpoint, without and with the proxy.")
def command() -> None:
    """Check a faulty synthetic endpoint: directly, and then through a real proxy.

    It refuses an agent's request, swallows streamed calls and leaks the others. Needs no model and
    no network. Writes its reports into the current folder, and exits with 0 if the direct check
    fails and the one through the proxy passes.
    """
    from toolmend.check.reports import output
    from toolmend.check.results import gate_is_met
    from toolmend.check.run import PROXY
    from toolmend.cli import check
    from toolmend.cli.check_inputs import CheckOptions
    from toolmend.cli.check_session import EXIT_INTERRUPTED, run_and_report, writing
    from toolmend.cli.check_terminal import say

    words = ["--demo-broken", "--client", "claude-code", "--with-proxy"]
    options = CheckOptions(**check.command.make_context("check", words).params)
    run, results, directory = run_and_report(options, "toolmend-demo", broken_by="demo")
    if results["interrupted"]:
        raise SystemExit(EXIT_INTERRUPTED)
    proxied = run.results(PROXY)
    with writing():
        beside = output.new_directory(directory.with_name(f"{directory.name}-proxied"))
        say(f"The proxied half alone: {output.write_run(beside, proxied, run.trace(PROXY))}")
    cured = proxied["ok"] and not gate_is_met(results["probes"])
    say()
    if cured:
        say("The demo went as planned. The server refused a request, swallowed some calls and")
        say("leaked others, and the proxy cured all three. Now check your own server:")
        say("  toolmend check --upstream 127.0.0.1:8080 --client claude --with-proxy")
    else:
        say("The demo went wrong: the proxy should have cured every failure.")
    raise SystemExit(0 if cured else 1)
