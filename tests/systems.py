"""Which tests cannot run on Windows or macOS, and why."""

import os
import sys
from fnmatch import fnmatchcase
from pathlib import Path

import pytest

# What is needed, and the starts of the tests' names. A ? stands for a space.
NOT_ON_WINDOWS = {
    "paths that start at /": """
        test_on_macos_ test_a_path_through_a_process test_a_pipe_from_the_shell_is_read
        test_what_is_understood_and_harmless*$PWD/src:
        test_an_unsupported_provider_blocks_only test_an_error_elsewhere_in_the_project_names*project/
    """,
    "bash as the shell of every tool": """
        test_deny_beats_ask_beats_allow test_a_built_in_tool_needs*command?ls,?write test_a_built_in_tool_needs*-Bash
        test_a_built_in_tool_needs*exec_command*command?ls
        test_a_rule_allows_aloud_only*-None test_guards_alone_cannot_be_got_round
        test_an_approved_command_is_not_approved_in_another test_suggest_prints_allow_rules
        test_a_built_in_tool_needs*-exec_command-
    """,
    "the programs of POSIX": """
        test_a_program_beside_the_suite_is_found test_a_client_that_makes_no_calls_is_an_error
        test_a_server_that_does_not_start_or_answer*did?not?answer test_wrong_usage_is_exit_2*nothing?to?enforce
    """,
    "signals": """
        test_a_program_that_gives_no_reply*by?signal test_the_command_finishes_its_requests_and_exits
        test_it_stops_cleanly_and_logs_no_token test_the_listener_serves_only_loopback test_stopping_the_proxy_ends
        test_the_calls_of_a_trial_that_is_interrupted
    """,
    "words that are bytes": "test_typed_text_that_is_not_utf8",
    "openpyxl to keep a cell's line ends": "test_titles_gaps_and_merged_cells",
}
ONLY_ON_LINUX = {
    "/dev/full": "test_a_full_disk_under_both_streams",
    "a file name that is not UTF-8": "test_a_folder_whose_name_is_not_utf8",
    "/proc": "test_it_listens_on_loopback_alone",
    "the system on which the stored evidence was taken": """
        test_its_suite_and_policy_run_into_the_old_store test_its_exported_reviews_count
    """,
}


def reason_to_skip(item):
    tables = {"linux": [], "win32": [NOT_ON_WINDOWS, ONLY_ON_LINUX]}.get(sys.platform, [ONLY_ON_LINUX])
    listed = ((reason, start) for table in tables for reason, starts in table.items() for start in starts.split())
    return next((f"needs {reason}" for reason, start in listed if fnmatchcase(item.name, f"{start}*")), None)


def skip_without_links():
    """Windows lets only some accounts make a link, and Wine makes none though it says so."""
    make = os.symlink

    def symlink(target, link, *arguments, **options):
        if not Path(sys._getframe(2).f_code.co_filename).is_relative_to(Path(__file__).parent):  # It is no test's.
            return make(target, link, *arguments, **options)
        try:
            make(os.path.normpath(target), link, *arguments, **options)
        except OSError as error:
            if error.winerror != _NO_PRIVILEGE:
                raise
        return None if os.path.islink(link) else pytest.skip("needs the right to make symbolic links")  # noqa: PTH114

    if sys.platform == "win32":
        os.symlink = symlink


_NO_PRIVILEGE = 1314
