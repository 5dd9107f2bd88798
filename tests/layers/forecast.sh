#!/bin/sh
# The forecaster beats persistence by a fifth, writes its forecasts, reads a file
# however it was saved, and refuses bad input.

# shellcheck source=tests/tap.sh
. "${top_srcdir:?}/tests/tap.sh"

forecast=${top_builddir:?}/doc/examples/forecast
data=$top_srcdir/doc/examples/jfk-weather.csv
[ -x "$forecast" ] || skip_all 'the forecaster needs libcsv'

# learns MIXER
learns () {
  "$forecast" --device cpu --mixer "$1" --output forecasts.csv "$data" \
    > stdout 2> stderr || return
  cp stdout printed
  tail -n 2 stdout | sed 's/^/# /'
  tail -n 1 stdout | awk '
    /^held-out RMSE: model [0-9.]+, persistence [0-9.]+$/ \
      && $4 + 0 <= 0.8 * $6 { good = 1 }
    END { exit !good }'
}

# refuses TEXT ARGUMENT...
refuses () {
  text=$1
  shift
  ! "$forecast" "$@" > stdout 2> stderr && grep -Fq -e "$text" stderr
}

for mixer in mamba2 mamba3 kdn; do
  ok "$mixer's held-out RMSE is at most 0.8 of persistence's" learns $mixer
done

# The file has the data's hours, and gives the figures that were printed.
wrote_its_forecasts () {
  awk -F '[ ,]' '
    FILENAME == ARGV[1] { temp[$1] = $2; next }
    FILENAME == "printed" {
      if (/^coverage/) { coverage = $6 + 0; count = $8 }
      if (/^held-out/) rmse = $4
      next
    }
    FNR == 1 { bad = $0 !~ /^"hour","temp_forecast","temp_lower"/; next }
    { last = $1 }
    $5 != "" {
      n++; squares += ($5 - $2) ^ 2; bad += $5 != temp[$1 + 6]
      if ($3 != "") { spans++; covered += $3 <= $5 && $5 <= $4 }
    }
    END {
      exit bad || spans != count || (last + 1) in temp || coverage < 85 \
        || coverage > 95 || (100 * covered / spans - coverage) ^ 2 > 0.1 \
        || (sqrt(squares / n) - rmse) ^ 2 > 1e-4
    }' "$data" printed forecasts.csv
}
ok 'it writes its forecasts, and 85% to 95% lie in their intervals' \
  wrote_its_forecasts

# The first 120 hours, with a missing temperature.
head -n 121 "$data" | awk -F , -v OFS=, 'NR == 30 { $2 = "nan" } 1' > clean.csv
"$forecast" --device cpu clean.csv | grep RMSE > expected

# edit COMMAND...: filters clean.csv into edited.csv.
edit () {
  "$@" < clean.csv > edited.csv
}

# fields PROGRAM: the same for an action of awk on each line's cells.
fields () {
  edit awk -F , -v OFS=, "{ $1; print }"
}

# prints_expected ARGUMENT...
prints_expected () {
  "$forecast" --device cpu "$@" > stdout 2> stderr && [ -s expected ] \
    && grep RMSE stdout | cmp -s - expected
}

# as_clean COMMAND...
as_clean () {
  "$@" && prints_expected edited.csv
}

# names TEXT COMMAND...
names () {
  cause=$1
  shift
  "$@" && refuses "$cause" --device cpu edited.csv
}

# shellcheck disable=SC2016 # for awk and sed
{
  ok "pandas' index" as_clean fields '$1 = (NR > 1 ? NR - 2 : "") "," $1'
  ok 'columns in another order' as_clean fields 'x = $1; $1 = $6; $6 = $2; $2 = x'
  ok 'capitals and spaces' as_clean edit sed '1y/hetmp/HETMP/; s/,/ , /g'
  ok 'a column of text' as_clean fields '$7 = NR > 1 ? "\"JFK, NY\"" : "site"'
  ok 'empty cells' as_clean edit sed 's/nan//g'
  ok 'NA and quotes' as_clean edit sed 's/[^,]*/"&"/g; s/"nan"/NA/g'
  ok 'semicolons and decimal commas' as_clean edit tr ',.' ';,'
  ok 'tabs' as_clean edit tr , '\t'
  ok 'a byte-order mark and CRLF' \
    as_clean fields 'if (NR == 1) printf "\357\273\277"; $6 = $6 "\r"'
  ok 'a title, blank lines and empty rows' as_clean fields \
    'print (NR == 1 ? "Weather at \"JFK\", 2013\n" : NR % 2 ? "" : ",,,,,")'
  ok 'the newest row first' as_clean edit sed -n '1{p;d;}; G; h; $p'
  day='1 + int($1 / 24), $1 % 24'
  ok 'ISO times' as_clean fields \
    "if (NR > 1) \$1 = sprintf(\"2013-01-%02dT%02d:00:00Z\", $day)"

  ok 'a missing column' names "a column 'temp'" edit sed '1s/temp/heat/'
  ok 'two columns of one name' names "line 1: two columns are called 'temp'" \
    edit sed '1s/dewp/Temp/'
  ok 'a word for a number' names "line 9: dewp is 'damp'" \
    fields 'if (NR == 9) $3 = "damp"'
  ok 'a short row' names 'line 9: has 5 cells' edit sed '9s/,[^,]*$//'
  ok 'an open quote' names 'line 9: a quote' edit sed '9s/,/,"/'
  ok 'a repeated time' names 'line 10: repeats the time of line 9' edit sed 9p
  ok 'a mistyped time' names 'line 9: comes' fields 'if (NR == 9) $1 = 1e9'
  ok 'a day that may be a month' names 'the day or the month' fields \
    "if (NR > 1) \$1 = sprintf(\"01/%02d/2013 %02d:00\", $day)"
  ok 'too few rows' names 'too few rows: 9' edit head
}
takes_other_names () {
  edit sed '1s/hour,temp/t,heat/' \
    && prints_expected --time t --target heat edited.csv
}
ok '--time and --target name the columns' takes_other_names
keeps_names_as_text () {
  edit sed '1s/hour,temp/@t,"=1+""x"""/' \
    && prints_expected --time @t --target '=1+"x"' --output out.csv edited.csv \
    && grep -Fq "\"'@t\",\"'=1+\"\"x\"\"_forecast\"," out.csv
}
ok 'a name that looks like a formula stays text' keeps_names_as_text
# Of 40 held-out rows, the last 5 are changed.
# shellcheck disable=SC2016 # for awk
uses_no_later_row () {
  for shift in 0 50; do
    awk -F , -v OFS=, -v by=$shift 'NR > 196 { $2 += by } NR <= 201' "$data" \
      > edited.csv
    "$forecast" --device cpu --output out.csv edited.csv > stdout || return
    head -n 36 out.csv | cut -d , -f 1-4 > shifted-$shift
  done
  cmp -s shifted-0 shifted-50 && tail -n 1 shifted-0 | grep -q '[0-9]$'
}
ok 'a forecast and its interval use no later row' uses_no_later_row
ok 'the data as output' refuses 'would overwrite' --output ./clean.csv clean.csv
ok 'an output that cannot be written' \
  refuses 'absent/out.csv: ' --device cpu --output absent/out.csv clean.csv
ok 'a missing file' refuses 'absent: cannot be read' absent
ok 'an unknown type' refuses 'f8: the type must be' --dtype f8
ok 'an unknown mixer' refuses 'mamba1: the mixer must be' --mixer mamba1
ok 'an unknown device' refuses abacus --device abacus "$data"
finish
