package admin

import (
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"io"
	"net/http"
	"strings"
)

var (
	//go:embed page/index.html
	indexHTML string
	//go:embed page/style.css
	styleCSS string
	//go:embed page/dom.js
	domJS string
	//go:embed page/charts.js
	chartsJS string
	//go:embed page/draw.js
	drawJS string
	//go:embed page/status.js
	statusJS string
)

// page is one document with its style and script inside, so that it has no
// address of its own to get wrong under a prefix or behind a proxy.
type page struct {
	html, securityPolicy string
}

func newPage() page {
	// A browser hashes the text with its line ends made plain, and a checkout
	// on Windows may have changed them.
	plain := strings.NewReplacer("\r\n", "\n")
	style, script := plain.Replace(styleCSS), plain.Replace(domJS+chartsJS+drawJS+statusJS)
	return page{
		html: strings.NewReplacer("/*style*/", style, "/*script*/", script).Replace(indexHTML),
		securityPolicy: "default-src 'none'; connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; " +
			"require-trusted-types-for 'script'; style-src " + hashSource(style) + "; script-src " + hashSource(script),
	}
}

func hashSource(text string) string {
	sum := sha256.Sum256([]byte(text))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}

func (p page) serve(w http.ResponseWriter) {
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Content-Security-Policy", p.securityPolicy)
	_, _ = io.WriteString(w, p.html) // The client may have gone.
}
