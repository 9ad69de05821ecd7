package main

import (
	"bytes"
	"cmp"
	"fmt"
	"image/color"
	"slices"
	"strings"

	"github.com/google/renameio/v2"
	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/plotutil"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgimg"
)

type plotCommand struct {
	Results string `help:"File of recorded figures." default:"overload/results.json" type:"existingfile"`
	Out     string `help:"PNG file to write." default:"../docs/overload.png"`
}

func (c *plotCommand) Run() error {
	rows, err := readResults(c.Results)
	if err != nil {
		return err
	}
	panels := make([][]*plot.Plot, 2)
	var legend plot.Legend
	for _, column := range []struct{ scenario, title string }{
		{"/pool/http", "Pool-bound: 8 slots × 20 ms"},
		{"/cpu/http", "CPU-bound: 2 ms on one core"},
	} {
		goodput, err := panel(rows, column.scenario, func(r row) (float64, bool) { return r.Goodput, true })
		if err != nil {
			return err
		}
		goodput.Title.Text, goodput.Y.Label.Text = column.title, "goodput, % of capacity"
		goodput.Y.Min, goodput.Y.Max, goodput.Y.Tick.Marker = 0, 105, ticks("%g", 0, 25, 50, 75, 100)

		p99, err := panel(rows, column.scenario, func(r row) (float64, bool) { return r.P99, r.Served > 0 })
		if err != nil {
			return err
		}
		p99.X.Label.Text, p99.Y.Label.Text = "offered load, as a multiple of capacity", "p99 of answers within 500 ms, ms"
		p99.Y.Scale, p99.Y.Min, p99.Y.Max, p99.Y.Tick.Marker = plot.LogScale{}, 5, 600, ticks("%g", 5, 10, 20, 40, 100, 200, 500)

		legend, goodput.Legend, p99.Legend = goodput.Legend, plot.NewLegend(), plot.NewLegend()
		panels[0], panels[1] = append(panels[0], goodput), append(panels[1], p99)
	}

	const legendWidth, pad = 120, 12
	image := vgimg.NewWith(vgimg.UseWH(800, 480), vgimg.UseDPI(110))
	whole := draw.New(image)
	tiles := draw.Tiles{Rows: 2, Cols: 2, PadX: pad, PadY: pad, PadLeft: pad, PadRight: legendWidth + 2*pad, PadTop: pad, PadBottom: pad}
	for i, line := range plot.Align(panels, tiles, whole) {
		for j, canvas := range line {
			panels[i][j].Draw(canvas)
		}
	}
	legend.Top, legend.Left, legend.Padding = true, true, 4
	legend.Draw(draw.Crop(whole, whole.Max.X-legendWidth-pad, 0, 0, -3*pad))

	var png bytes.Buffer
	if _, err := (vgimg.PngCanvas{Canvas: image}).WriteTo(&png); err != nil {
		return err
	}
	return renameio.WriteFile(c.Out, png.Bytes(), 0o644)
}

func panel(rows []row, scenario string, value func(row) (y float64, ok bool)) (*plot.Plot, error) {
	p := plot.New()
	grid := plotter.NewGrid()
	grid.Vertical.Color, grid.Horizontal.Color = color.Gray{Y: 230}, color.Gray{Y: 230}
	p.Add(grid)
	// Ours comes last, so that it is drawn on top.
	for i, series := range []struct {
		guard guard
		color color.Color
	}{
		{unguarded, color.Gray{Y: 120}},
		{concurrencyLimits, color.RGBA{R: 204, G: 121, B: 167, A: 255}},
		{failsafeGo, color.RGBA{R: 230, G: 159, A: 255}},
		{spillway, color.RGBA{G: 90, B: 181, A: 255}},
	} {
		var xys plotter.XYs
		for _, r := range rows {
			if y, ok := value(r); ok && strings.HasPrefix(r.Scenario, "step-") && strings.HasSuffix(r.Scenario, scenario) && r.Guard == series.guard {
				xys = append(xys, plotter.XY{X: r.Load, Y: y})
			}
		}
		if xys == nil {
			return nil, fmt.Errorf("no figures for step-*%s with %s: run them first", scenario, series.guard)
		}
		slices.SortFunc(xys, func(a, b plotter.XY) int { return cmp.Compare(a.X, b.X) })
		line, points, err := plotter.NewLinePoints(xys)
		if err != nil {
			return nil, err
		}
		line.Color, line.Width = series.color, 1.2
		points.Color, points.Shape, points.Radius = series.color, plotutil.Shape(i), 3
		if series.guard == spillway {
			line.Width, points.Shape = vg.Points(2.5), draw.CircleGlyph{}
		}
		p.Add(line, points)
		p.Legend.Add(string(series.guard), line, points)
	}
	p.X.Scale, p.X.Tick.Marker = plot.LogScale{}, ticks("%g×", 1.1, 1.3, 2, 5, 10)
	return p, nil
}

func ticks(format string, values ...float64) (t plot.ConstantTicks) {
	for _, v := range values {
		t = append(t, plot.Tick{Value: v, Label: fmt.Sprintf(format, v)})
	}
	return t
}
