// Package chart draws line charts, one above another, into an image file.
package chart

import (
	"fmt"
	"image/color"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
)

// The colours, which stay distinct under the common kinds of colour blindness.
var (
	Blue   = color.RGBA{0x00, 0x72, 0xb2, 0xff}
	Green  = color.RGBA{0x00, 0x9e, 0x73, 0xff}
	Orange = color.RGBA{0xe6, 0x9f, 0x00, 0xff}
	Red    = color.RGBA{0xd5, 0x3e, 0x00, 0xff}
	Grey   = color.RGBA{0x88, 0x88, 0x88, 0xff}
)

const legendWidth = 22 * vg.Millimeter

// Panel is one chart. Both of its axes start at zero.
type Panel struct {
	Title, X, Y string
	Lines       []Line
	Marks       []Mark
}

// Line is one series.
type Line struct {
	Name   string
	Color  color.Color
	Points plotter.XYs
	// Dots marks each point.
	Dots bool
}

// Add appends a point.
func (l *Line) Add(x, y float64) { l.Points = append(l.Points, plotter.XY{X: x, Y: y}) }

// Mark is a labelled vertical line.
type Mark struct {
	Name string
	X    float64
}

// CheckPath says whether Save could write to path, so that a mistake shows
// before a long measurement and not after it.
func CheckPath(path string) error {
	if f := format(path); f != "svg" && f != "png" && f != "pdf" {
		return fmt.Errorf("the plot %s must end in .svg, .png or .pdf", path)
	}
	if info, err := os.Stat(filepath.Dir(path)); err != nil || !info.IsDir() {
		return fmt.Errorf("the plot %s is not in a folder that exists", path)
	}
	return nil
}

func format(path string) string { return strings.ToLower(strings.TrimPrefix(filepath.Ext(path), ".")) }

// Save draws rows of panels, of equal length, in the format that path ends in.
func Save(path string, rows [][]Panel) error {
	plots := make([][]*plot.Plot, len(rows))
	for i, row := range rows {
		for _, panel := range row {
			p, err := panel.plot()
			if err != nil {
				return err
			}
			plots[i] = append(plots[i], p)
		}
	}
	const pad = 4 * vg.Millimeter
	tiles := draw.Tiles{Rows: len(rows), Cols: len(rows[0]), PadX: pad + legendWidth, PadY: pad, PadTop: pad, PadBottom: pad, PadLeft: pad, PadRight: pad + legendWidth}
	canvas, err := draw.NewFormattedCanvas(vg.Length(tiles.Cols)*18*vg.Centimeter, vg.Length(tiles.Rows)*8*vg.Centimeter, format(path))
	if err != nil {
		return err
	}
	whole := draw.New(canvas)
	whole.SetColor(color.White)
	whole.Fill(whole.Path())
	for i, row := range plot.Align(plots, tiles, whole) {
		for j, tile := range row {
			plots[i][j].Draw(tile)
		}
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := canvas.WriteTo(file); err != nil {
		return err
	}
	return file.Close()
}

func (panel Panel) plot() (*plot.Plot, error) {
	p := plot.New()
	p.Title.Text, p.X.Label.Text, p.Y.Label.Text = panel.Title, panel.X, panel.Y
	p.X.Min, p.Y.Min, p.X.Max, p.Y.Max = 0, 0, 1, 1
	p.X.Tick.Marker, p.Y.Tick.Marker = plainTicks{}, plainTicks{}
	// The legend hangs in the gap to the right, where it covers nothing.
	p.Legend.Top, p.Legend.XOffs = true, legendWidth
	p.Legend.TextStyle.Font.Size = 9
	for _, series := range panel.Lines {
		line, dots, err := plotter.NewLinePoints(series.Points)
		if err != nil {
			return nil, err
		}
		line.Color, line.Width = series.Color, 1.5
		p.Add(line)
		p.Legend.Add(series.Name, line)
		if series.Dots {
			dots.Color, dots.Shape, dots.Radius = series.Color, draw.CircleGlyph{}, 2
			p.Add(dots)
		}
	}
	// The room above the data is for the marks' names.
	p.Y.Max *= 1.45
	for i, mark := range panel.Marks {
		ends := plotter.XYs{{X: mark.X}, {X: mark.X, Y: p.Y.Max * (0.95 - 0.07*float64(i%4))}}
		line := &plotter.Line{XYs: ends, Color: Grey, Width: 1, Dashes: []vg.Length{3, 3}}
		label, err := plotter.NewLabels(plotter.XYLabels{XYs: ends[1:], Labels: []string{mark.Name}})
		if err != nil {
			return nil, err
		}
		label.TextStyle[0].Font.Size, label.TextStyle[0].XAlign = 9, draw.XCenter
		p.Add(line, label)
	}
	return p, nil
}

// plainTicks labels an axis without exponents or trailing zeros.
type plainTicks struct{}

func (plainTicks) Ticks(from, to float64) []plot.Tick {
	ticks := plot.DefaultTicks{}.Ticks(from, to)
	for i, tick := range ticks {
		if !tick.IsMinor() {
			ticks[i].Label = strconv.FormatFloat(tick.Value, 'f', -1, 32)
		}
	}
	return ticks
}
