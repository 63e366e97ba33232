#!/usr/bin/env bash
# The log, the summary and `mpistage merge`.
# shellcheck source=tests/command/common.sh
source "$(dirname "$0")/common.sh"

# summary RANK NUMBER
summary() {
    printf '{"mpistage_summary":1,"host":"h","rank":%d,"world_size":2,"ranks":1,' "$1"
    printf '"routes":{"staged":{"messages":%d,"bytes":%d000,"seconds":0.25}},' "$2" "$2"
    printf '"fallbacks":{"no pin":%d},"peak_bytes":{"pinned":%d}}\n' "$2" "$2"
}

merge() {
    mkdir 'my job'
    summary 0 5 >'my job/0.json'
    { printf 'step 1 \xff\n[1,1]<stderr>: ' && summary 1 2 | sed 's/$/\r/'; } >'my job/output'
    local total='{"mpistage_summary":1,"world_size":2,"ranks":2,"routes":{"staged":{"messages":7,"bytes":7000,"seconds":0.5}},'
    total+='"fallbacks":{"no pin":7},"peak_bytes":{"pinned":5}}'
    same "$(mpistage merge --json 'my job')" "$total"
    same "$(cat 'my job'/* | mpistage merge --json - | mpistage merge --json -)" "$total"
    has "$(mpistage merge 'my job' | tr -s ' ')" 'staged 7 6.8 KiB 0.500000'

    refused 0 'only 1 of 2 ranks' mpistage merge 'my job/output'
    refused 1 'rank 0 is also at my job/0.json:1' mpistage merge 'my job' 'my job/0.json'
    summary 3 1 | sed 's/size":2/size":4/' >left-over
    refused 1 'left-over:1: this is from a job of 4 ranks' mpistage merge 'my job' left-over
    refused 1 'cannot read absent' mpistage merge absent
    refused 1 'no summary found' mpistage merge /dev/null
    { echo && summary 0 1 | head -c 60; } >short
    refused 1 'short:2: the summary is damaged' mpistage merge short
    summary 0 1 | sed s/:1,/:2,/ >newer
    refused 1 'newer:1: the format version is 2' mpistage merge newer
}

job_summary() {
    export MPISTAGE_MODE=stage
    local said traffic='"staged":{"messages":32,"bytes":3200000,'
    said=$(MPISTAGE_SUMMARY=text mpistage run "${launch[@]}" "$RING" 2>&1 >/dev/null | tr -s ' ')
    has "$said" "mpistage [$(hostname -s):1] staged 16 1.5 MiB"

    # A second job replaces the first one's files.
    for _ in 1 2; do
        MPISTAGE_SUMMARY_FILE='new dir/%r.json' passes mpistage run "${launch[@]}" "$RING"
    done
    said=$(mpistage merge --json 'new dir')
    has "$said" "$traffic"
    [[ $said != *"$traffic"'"seconds":0.0}'* ]]

    MPISTAGE_SUMMARY_FILE=/dev/null/s.json mpistage run "${launch[@]}" "$RING" &>output
    has "$(<output)" 'cannot write /dev/null/s.json'
    has "$(mpistage merge --json output)" "$traffic"
}

log_file() {
    RUST_LOG=trace MPISTAGE_LOG_FILE=quiet/%r passes mpistage run "${launch[@]}" "$RING"
    [[ ! -e quiet ]]

    export MPISTAGE_TYPO=1 RUST_LOG=off
    MPISTAGE_LOG_FILE='logs/%h %r.%j' passes "${launch[@]}" env LSB_JOBID=77 mpistage run "$RING"
    for rank in 0 1; do
        has "$(<"logs/$(hostname -s) $rank.77")" "mpistage [$(hostname -s):$rank] MPISTAGE_TYPO is not a setting"
    done
    local said
    said=$(MPISTAGE_LOG_FILE=/dev/null/log mpistage run "${launch[@]}" "$RING" 2>&1)
    has "$said" 'cannot open /dev/null/log'
    has "$said" 'MPISTAGE_TYPO is not a setting'
}

"$@"
