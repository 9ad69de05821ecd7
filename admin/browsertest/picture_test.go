package browsertest

import (
	"bytes"
	"cmp"
	"image"
	"image/color"
	"image/draw"
	"image/png"
	"maps"
	"os"
	"slices"
	"testing"
)

func decode(screenshot []byte) image.Image { return must(png.Decode(bytes.NewReader(screenshot))) }

// savePicture puts views of one width below each other. It keeps only their
// commonest colours, so that the manual's pictures stay small.
func savePicture(t *testing.T, path string, views ...image.Image) {
	const colours = 256
	uses, height := map[color.Color]int{}, 0
	for _, view := range views {
		size := view.Bounds().Size()
		for i := range size.X * size.Y {
			uses[view.At(i%size.X, i/size.X)]++
		}
		height += size.Y
	}
	palette := slices.SortedFunc(maps.Keys(uses), func(a, b color.Color) int { return cmp.Compare(uses[b], uses[a]) })
	picture := image.NewPaletted(image.Rect(0, 0, views[0].Bounds().Dx(), height), palette[:min(colours, len(palette))])
	top := 0
	for _, view := range views {
		draw.Draw(picture, view.Bounds().Add(image.Pt(0, top)), view, image.Point{}, draw.Src)
		top += view.Bounds().Dy()
	}
	var file bytes.Buffer
	if err := (&png.Encoder{CompressionLevel: png.BestCompression}).Encode(&file, picture); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, file.Bytes(), 0o644); err != nil {
		t.Fatal(err)
	}
}
