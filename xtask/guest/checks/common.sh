# shellcheck shell=bash
# What the checks in this folder share. guest-suite reads them all.

is_long() { [ -n "${DEVX_TEST_LONG:-}" ]; }

# by_length SHORT LONG
by_length() { if is_long; then echo "$2"; else echo "$1"; fi; }

# holds DESCRIPTION EXPRESSION: an arithmetic expression, which is shown with its verdict.
holds() {
    if (($2)); then echo "$1: $2"; else echo "does not hold: $1: $2" && return 1; fi
}

# never PATTERN: succeeds if no line of standard input, which it passes on, matches.
never() {
    local text
    text=$(cat)
    echo "$text"
    ! grep --extended-regexp -- "$1" <<<"$text" | sed 's/^/unwanted: /' | grep .
}

# eventually COMMAND...: tries it for a minute.
eventually() {
    local -ri deadline=$((SECONDS + 60))
    until "$@"; do
        ((SECONDS < deadline)) || { echo "never came true: $*" && return 1; }
        sleep 0.2
    done
}

# Runs a test binary, of which at least one test must run.
some_tests() { "$@" | shows 'test result: ok\. [1-9]'; }
