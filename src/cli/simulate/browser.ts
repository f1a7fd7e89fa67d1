/**
 * The script and the style of the page. They are text, so that no compiler can add helpers that the page would lack.
 * The script puts the scenario's names only into `textContent` and onto canvases.
 */

export const style: string = `
:root { font: 14px/1.45 system-ui, "Segoe UI", Helvetica, Arial, sans-serif; color: #1c2330; background: #fff }
body { margin: 0 auto; padding: 28px 32px 48px; max-width: 1680px }
h1, h2, p, th, li { overflow-wrap: anywhere }
h1 { margin: 0; font-size: 26px }
header p { margin: 6px 0 0; max-width: 105ch; font-size: 15px }
header .facts, .note { color: #5b6575; font-size: 13px }
#charts { margin-top: 18px; padding-bottom: 8px }
.row { display: grid; grid-template-columns: repeat(var(--variants), minmax(200px, 1fr)); column-gap: 16px }
.names { position: sticky; top: 0; z-index: 2; background: #fff }
.names h2 { margin: 0; padding: 6px 0 0; font-size: 18px }
.names p { margin: 0; color: #5b6575; font-size: 13px }
.names > div { padding-bottom: 6px; border-bottom: 2px solid #1c2330 }
.title { display: flex; flex-wrap: wrap; align-items: baseline; gap: 0 16px; margin-top: 12px }
.title h3 { margin: 0; font-size: 14px }
.key { color: #3d4656; font-size: 12.5px }
.swatch { display: inline-block; width: 16px; margin: 0 5px 3px 0; border-top: 3px solid }
.dashed { border-top-style: dotted }
#tip { position: fixed; z-index: 3; padding: 6px 10px; pointer-events: none; background: #fff; font-size: 12.5px;
  border: 1px solid #c5cbd6; border-radius: 6px; box-shadow: 0 3px 12px #1c233030 }
#tip th, #tip td { padding: 1px 0 1px 14px; border: 0 }
#tip th:first-child { padding-left: 0 }
section > h2 { margin: 28px 0 6px; font-size: 18px }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: 3px 0 3px 40px; text-align: right; border-bottom: 1px solid #e4e7ed }
th:first-child { padding-left: 0; text-align: left; font-weight: 400 }
td { white-space: nowrap }
.detail { color: #5b6575 }
.detail th:first-child { padding-left: 16px }
ul { margin: 0; padding: 0; list-style: none }
.met b { color: #00795a }
.missed b { color: #c0341d }
@media print { .names { position: static } .panel { break-inside: avoid } }
`

export const script: string = `
const { durationSeconds, intervalSeconds, panels, periods, variants } = JSON.parse(document.getElementById("data").textContent)
const tip = document.getElementById("tip")
const FONT = "system-ui, Helvetica, Arial, sans-serif"

const add = (parent, tag, className = "", text = "") =>
  parent.appendChild(Object.assign(document.createElement(tag), { className, textContent: text }))
const figure = (value) => value.toLocaleString("en-US", value < 100 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 0 })
const clock = (seconds) => figure(seconds) + " s"
const units = {
  count: figure,
  factor: (value) => figure(value) + "\\u00d7",
  millis: (value) => (value < 1000 ? figure(value) + " ms" : clock(value / 1000))
}
const addKey = (parent, { color, dashed, label }) => {
  add(parent, "span", dashed ? "swatch dashed" : "swatch").style.color = color
  parent.append(label)
}

// A value is a step as wide as its interval, since a slope would start to fall before the fault does.
const intervals = panels[0].series[0].values[0].length
const times = Array.from({ length: intervals + 1 }, (_, index) => Math.min(index * intervalSeconds, durationSeconds))
const intervalAt = (seconds) => Math.max(0, Math.min(intervals - 1, Math.floor(seconds / intervalSeconds)))
const stepsOf = (values, isLogarithmic) => {
  const steps = [...values, null].map((value) => (isLogarithmic && value === 0 ? null : value))
  // The last step needs a point at its right end.
  const last = steps.findLastIndex((value) => value !== null)
  return last < 0 ? steps : steps.with(last + 1, steps[last])
}

const shade = (isLabelled) => (chart) => {
  const { bbox, ctx } = chart
  const ratio = uPlot.pxRatio
  ctx.save()
  ctx.beginPath()
  ctx.rect(bbox.left, 0, bbox.width, bbox.top + bbox.height)
  ctx.clip()
  ctx.font = 12 * ratio + "px " + FONT
  ctx.textAlign = "left"
  ctx.textBaseline = "bottom"
  let freeFrom = -Infinity
  for (const { from, label, until } of periods) {
    const left = chart.valToPos(from, "x", true)
    ctx.fillStyle = from === until ? "#d9482b80" : "#d9482b1c"
    ctx.fillRect(left, bbox.top, Math.max(chart.valToPos(until, "x", true) - left, 1.5 * ratio), bbox.height)
    if (!isLabelled || left < freeFrom) continue
    ctx.fillStyle = "#a8321a"
    ctx.fillText(label, left, bbox.top - 2 * ratio)
    freeFrom = left + ctx.measureText(label + " ").width
  }
  ctx.restore()
}

const showTip = (panel, index, { clientX, clientY }) => {
  tip.replaceChildren()
  const table = add(tip, "table")
  const head = add(table, "tr")
  const exact = (seconds) => Number(seconds.toFixed(3))
  add(head, "th", "", exact(times[index]) + " to " + exact(times[index + 1]) + " s")
  for (const name of variants) add(head, "th", "", name)
  for (const series of panel.series) {
    const row = add(table, "tr")
    addKey(add(row, "th"), series)
    for (const values of series.values) add(row, "td", "", values[index] === null ? "-" : units[panel.unit](values[index]))
  }
  tip.hidden = false
  const place = (at, size, room) => Math.max(0, at + 16 + size > room ? at - 16 - size : at + 16) + "px"
  tip.style.left = "0px"
  tip.style.left = place(clientX, tip.offsetWidth, innerWidth)
  tip.style.top = place(clientY, tip.offsetHeight, innerHeight)
}

// One scale for all variants, or the eye would compare unlike heights.
const scaleOf = ({ series, unit }) => {
  const values = series.flatMap((each) => each.values.flat()).filter((value) => value > 0)
  const most = values.reduce((a, b) => Math.max(a, b), 0) || 1
  const least = values.reduce((a, b) => Math.min(a, b), most)
  if (unit !== "millis") return { range: [0, uPlot.rangeNum(0, most, 0.05, true)[1]] }
  return { distr: 3, range: [10 ** Math.floor(Math.log10(least * 0.9)), most * 1.6] }
}
const decades = (_, __, least, most) => {
  const ticks = []
  for (let tick = least; tick <= most; tick *= 10) ticks.push(tick)
  return ticks.length < 3 ? ticks.flatMap((tick) => [tick, 3 * tick]).filter((tick) => tick <= most) : ticks
}

const axis = { stroke: "#5b6575", font: "12px " + FONT, grid: { stroke: "#1c233012", width: 1 }, ticks: { show: false } }
for (const [place, panel] of panels.entries()) {
  const section = add(document.getElementById("charts"), "div", "panel")
  const title = add(section, "div", "title")
  add(title, "h3", "", panel.title)
  for (const series of panel.series) addKey(add(title, "span", "key"), series)
  const row = add(section, "div", "row")
  const height = place === 0 ? 190 : 140
  const y = scaleOf(panel)
  for (const [column, cell] of variants.map(() => add(row, "div")).entries()) {
    const chart = new uPlot(
      {
        width: cell.clientWidth,
        height,
        padding: [place === 0 ? 22 : 8, 14, 0, 0],
        legend: { show: false },
        cursor: { y: false, points: { show: false }, drag: { x: false, y: false }, sync: { key: "time" } },
        scales: { x: { time: false, range: [0, durationSeconds] }, y },
        axes: [
          { ...axis, size: 22, space: 56, values: (_, ticks) => ticks.map(clock) },
          {
            ...axis,
            size: 54,
            space: 26,
            values: (_, ticks) => ticks.map(units[panel.unit]),
            ...(y.distr === 3 && { splits: decades, filter: (_, ticks) => ticks })
          }
        ],
        series: [
          {},
          ...panel.series.map(({ color, dashed, filled }) => ({
            stroke: color,
            width: dashed ? 1.5 : 2,
            dash: dashed ? [3 * uPlot.pxRatio, 3 * uPlot.pxRatio] : undefined,
            fill: filled ? color + "26" : undefined,
            paths: uPlot.paths.stepped({ align: 1, alignGaps: 1 }),
            points: { show: false }
          }))
        ],
        hooks: { drawClear: [shade(place === 0)] }
      },
      [times, ...panel.series.map(({ values }) => stepsOf(values[column], y.distr === 3))],
      cell
    )
    chart.over.addEventListener("mousemove", (event) => showTip(panel, intervalAt(chart.posToVal(event.offsetX, "x")), event))
    chart.over.addEventListener("mouseleave", () => (tip.hidden = true))
    new ResizeObserver(() => chart.setSize({ width: cell.clientWidth, height })).observe(cell)
  }
}
`
