#!/usr/bin/env bash
# The summary and the page for a million context switches, beside perf sched timehist and timechart.
# SWITCHES=10000000 measures ten million, which needs 4 GB of disk.
# shellcheck source=benches/peers/lib.sh
source "$(dirname "$0")/lib.sh"
have perf node chromium /usr/bin/time || exit 0

switches=${SWITCHES:-1000000}
label="$((switches / 1000000))M switches"
# On one CPU, each round trip through the pipe is two switches.
perf sched record -q -o perf.data -m 64M --no-bpf-event -B -N -- \
    taskset -c 0 perf bench sched pipe -l $((switches / 2)) >/dev/null

race "summary of $label" 3 'perfwhen timeline -q --summary' 'perf sched timehist -s' 'perf sched timehist -s' --runs 5
row "page of $label" 5 ms "$(wall_ms 'perfwhen timeline -q -o page.html' --runs 3)" \
    'perf timechart' "$(wall_ms 'perf timechart -o /dev/null' --runs 1)"
limit "size of the page of $label" "<= $((15 * switches / 1000000))" MB "$(calculate "$(stat -c %s page.html) / 1e6")"

cat >measure.mjs <<'EOF'
export default async (page) => console.log(await page.evaluate(async () => {
  const plot = await ready;
  const opened = performance.now();
  const redraws = [1, 1e-2, 1e-4, 1e-6].flatMap((share) => [0, 1, 2].map(() => {
    plot.view.show(plot.model.length * (1 - share) / 2, plot.model.length * (1 + share) / 2);
    const start = performance.now();
    plot.draw();
    return performance.now() - start;
  }));
  return `${opened} ${Math.max(...redraws)}`;
}));
EOF
read -r open_ms redraw_ms < <(node "$ROOT/.ci/browser.js" page.html measure.mjs)
limit "opening the page of $label" "<= $((2000 * switches / 1000000))" ms "$open_ms"
limit "slowest redraw of $label" '<= 50' ms "$redraw_ms"

# Small rings, since the reader holds two rounds of them besides the timeline.
rm perf.data
perf sched record -q -o perf.data -m 4M --no-bpf-event -B -N -- \
    taskset -c 0 perf bench sched pipe -l $((switches / 2)) >/dev/null
for format in html perfetto; do
    limit "memory for $label as $format" "<= $((25 + 50 * switches / 1000000))" MB \
        "$(command_peak_mb perfwhen timeline -q --format $format)"
done
