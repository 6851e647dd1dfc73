#!/bin/sh
# Prints the man page, which is made of the binary's own --help and so cannot differ from it.
# Usage: make-man.sh BINARY
set -eu
binary=$1

escaped() {
    sed -e 's/\\/\\e/g' -e 's/-/\\-/g' -e "s/^\( *\)\([.']\)/\1\\\\\&\2/"
}

describe() {
    "$binary" "$1" --help | escaped | awk '
        sub(/^Usage: /, "") { print ".SS " $0; next }
        sub(/^      /, "") { print; next }
        sub(/^  /, "") { gsub(/\\-[a-z\\-]+/, "\\fB&\\fR"); print ".TP\n" $0; next }
        $0 != "" && $0 != "Flags:"'
}

cat <<END
.TH BNND 1 $(date -u -d "@${SOURCE_DATE_EPOCH:-$(date +%s)}" +%F) "$("$binary" --version)"
.SH NAME
bnnd \- Bayesian neural networks for tables
.SH SYNOPSIS
.B bnnd
.I COMMAND
.RI [ ARGUMENTS ]
.SH DESCRIPTION
$("$binary" --help | head -n 1 | escaped)
A variable in brackets can stand for its flag, and the flag wins.
.SH COMMANDS
END
for command in $("$binary" --help | awk '/^  [a-z]/ { print $1 }'); do
    describe "$command"
done
cat <<'END'
.SH EXIT STATUS
0 on success, 1 on failure, and 2 if the arguments are wrong.
.SH EXAMPLES
.nf
bnnd fit concrete.csv \-\-target strength \-o mix.bnnd
bnnd predict mix.bnnd new.csv
.fi
.SH SEE ALSO
A running daemon describes its routes at /v1/openapi.json.
END
