"""Carries a check out: puts the checker, the fixture and the proxy together, and saves the run."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator
from pathlib import Path

from toolmend.check.http.client import WorkerClient
from toolmend.check.http.endpoint import NoModel, candidate_bases, choose_base, only_model
from toolmend.check.judging.diagnosis import (
    RETRY_COUNT,
    VIA_CHAT,
    repair_options,
)
from toolmend.check.judging.strict_json import Json
from toolmend.check.reports import output
from toolmend.check.reports.junit import render_junit
from toolmend.check.reports.markdown import render_markdown
from toolmend.check.run import DIRECT, CheckRun
from toolmend.check.trace import safe_line, safe_url
from toolmend.check.trial import Target
from toolmend.cli import check_terminal as terminal
from toolmend.cli.check_inputs import CheckOptions, bad_usage
from toolmend.redact import Redactor

EXIT_INTERRUPTED = 130
PROXY_HOST = "127.0.0.1"
LONGEST_ADVICE = 8000  # it may list a server's models


def check(options: CheckOptions) -> int:
    """Returns the exit code."""
    if options.list_probes:
        terminal.show_probes(options.plan(default_suite="full").probes)
        return 0
    _, results, _ = run_and_report(options, "toolmend-report")
    return EXIT_INTERRUPTED if results["interrupted"] else int(not results["ok"])


def run_and_report(
    options: CheckOptions, prefix: str, broken_by: str = "leak"
) -> tuple[CheckRun, Json, Path]:
    """Returns the run, its results and their directory. Bad usage is found before any request.

    `broken_by` is the fixture's fault under --demo-broken.
    """
    bases, plan, connection = options.bases(), options.plan(), options.connection()
    extra_body, own = options.body_fields(), options.own_tools()
    redactor = Redactor([options.api_key(), *connection.secrets()])
    if own.skipped:
        skipped = safe_line(", ".join(own.skipped), redactor)
        terminal.note(f"--tools: left out, as they are not function tools: {skipped}")
    if own.tools and not {"many-tools", "awkward-schemas"} & {probe.id for probe in plan.probes}:
        terminal.note("--tools is only used by many-tools and awkward-schemas; neither will run")

    with contextlib.ExitStack() as stack:
        directory = stack.enter_context(_output_directory(options, prefix))
        stack.enter_context(_terminate_as_interrupt())
        client = stack.enter_context(contextlib.closing(WorkerClient(connection)))
        if options.synthetic:
            from toolmend.fixture.server import running_fixture

            fault = broken_by if options.demo_broken else None
            bases = candidate_bases(stack.enter_context(running_fixture(fault)), options.dialect)
        base_url, model = _find_endpoint(client, bases, options, redactor)
        query = options.profile.query if options.profile else ""
        target = Target(
            base_url, model, options.force, extra_body, tuple(own.tools), options.dialect, query
        )
        run = CheckRun(client, target, plan, redactor)
        terminal.note(f"Checking {safe_line(model, redactor)} at {safe_url(base_url, redactor)}")
        try:
            _probe(run, options)
        except KeyboardInterrupt:
            run.interrupted = True
            if not run.attempts.get(DIRECT):
                raise _interrupted() from None

        results = run.results()
        summaries = ((options.junit, render_junit), (options.markdown, render_markdown))
        # Saved before it is shown, so that a closed pipe cannot cost a long run its files.
        with writing():
            report = output.write_run(directory, results, run.trace())
            smallest = run.smallest_request()
            smallest_path = smallest and output.write_smallest_request(directory, smallest)
            for path, render in summaries:
                if path:
                    Path(path).parent.mkdir(parents=True, exist_ok=True)
                    output.write_private(Path(path), render(results), replace=True)
    terminal.show_results(results)
    if smallest_path:
        terminal.say(f"The smallest request that fails, for a bug report: {smallest_path}")
    terminal.say(f"Report: {report}")
    return run, results, directory


def _probe(run: CheckRun, options: CheckOptions) -> None:
    with terminal.progress("direct", run.plan) as progress:
        run.probe_directly(progress)
    tried = None
    # Options are only ever added, so this ends.
    while options.with_proxy and (flags := run.proxy_flags()) != tried:
        label = " ".join(["with proxy", *flags])
        with (
            _running_proxy(run.upstream, flags, options) as root,
            terminal.progress(label, run.plan) as progress,
        ):
            run.probe_through(root, flags, progress)
        tried = flags


@contextlib.contextmanager
def _running_proxy(upstream: str, flags: list[str], options: CheckOptions) -> Iterator[str]:
    from toolmend.proxy.background import running
    from toolmend.proxy.settings import Settings

    settings = Settings(
        upstream=upstream,
        host=PROXY_HOST,
        port=0,
        options=repair_options(flags),
        fit="always",
        via_chat=VIA_CHAT in flags,
        retries=RETRY_COUNT,
        ca_file=options.ca_file,
        timeout=2 * options.timeout,
        shutdown_timeout=0,
    )
    with running(settings) as port:
        yield f"http://{PROXY_HOST}:{port}"


def _find_endpoint(
    client: WorkerClient, bases: list[str], options: CheckOptions, redactor: Redactor
) -> tuple[str, str]:
    try:
        base_url = choose_base(client, bases)
        model = options.model or (options.saved_request and options.saved_request.model)
        return base_url, model or only_model(client, base_url, options.dialect)
    except NoModel as error:
        cause, advice = safe_line(error.args[0], redactor), redactor.text(error.args[1])
        raise bad_usage(f"{cause}. {advice[:LONGEST_ADVICE]}") from error
    except KeyboardInterrupt:
        raise _interrupted() from None


def _interrupted() -> SystemExit:
    terminal.note("Interrupted before any probe ended.")
    return SystemExit(EXIT_INTERRUPTED)


@contextlib.contextmanager
def _output_directory(options: CheckOptions, prefix: str) -> Iterator[Path]:
    """Claims the directory before any request, and leaves no empty one behind."""
    with writing():
        try:
            directory = (
                output.timestamped_directory(prefix)
                if options.output is None
                else output.new_directory(Path(options.output))
            )
        except FileExistsError as error:
            raise bad_usage(f"--output {options.output} already exists; name a new one") from error
    try:
        taken = {(directory / name).resolve() for name in output.FILES}
        for option, path in (("--junit", options.junit), ("--markdown", options.markdown)):
            if path is not None:
                _require_writable(option, Path(path), taken)
        yield directory
    finally:
        with contextlib.suppress(OSError):
            directory.rmdir()


def _require_writable(option: str, path: Path, taken: set[Path]) -> None:
    nearest = next(place for place in (path, *path.absolute().parents) if os.path.exists(place))
    if path.resolve() in taken:
        raise bad_usage(f"{option} {path} is already one of this run's files")
    if nearest.is_dir() == (nearest is path) or not os.access(nearest, os.W_OK):
        raise bad_usage(f"{option} {path} is not a file that can be written")
    taken.add(path.resolve())


@contextlib.contextmanager
def writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise bad_usage(f"cannot write {error.filename or 'the run'}: {error.strerror}") from error


@contextlib.contextmanager
def _terminate_as_interrupt() -> Iterator[None]:
    """A CI job that is cancelled gets the same clean-up and partial report as Ctrl-C."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
