#!/bin/sh
# tests/peers/compare.py, with stand-ins for the tool and for a peer.

# shellcheck source=tests/tap.sh
. "${top_srcdir:?}/tests/tap.sh"

python3 -c 'dict() | dict()' 2> /dev/null \
  || skip_all 'Python 3.9 is not installed'

cat > seqmix <<'END'
#!/bin/sh
printf '%s\tfwd\t0.5\t1\t1\n' delta_scan/train kdn_scan/train
END
chmod +x seqmix

# compare STATUS: -S hides the peers that are really installed.
compare () {
  PYTHONPATH=$PWD python3 -B -S "$top_srcdir/tests/peers/compare.py" \
    --jobs=0 --seqmix=./seqmix > stdout 2> stderr
  [ $? -eq "$1" ]
}

goes_on_without_peers () {
  compare 0 && grep -q '^kda is left out; not installed: fla' stderr \
    && grep -Eq '^delta_scan/train +fwd +0.5000$' stdout
}

marks_the_manuals_figure () {
  compare 0 && awk '$1 == "kdn_scan/train" && /not run/ {
    right = $4 > 0 && ($5 - $4 / $3) ^ 2 < 1e-4 } END { exit !right }' stdout
}

reports_a_broken_peer () {
  : > fla.py
  : > triton.py
  echo 'raise ImportError("this torch is broken")' > torch.py
  compare 1 && grep -q '^kda failed' stderr \
    && grep -q 'this torch is broken' stderr && grep -q '^kdn_scan/' stdout
}

ok 'a peer that is not installed is not fatal' goes_on_without_peers
ok "KDN's peer is the manual's figure" marks_the_manuals_figure
ok 'a peer that fails is reported' reports_a_broken_peer

finish
