package report

import (
	_ "embed"
	"encoding/base64"
	"html/template"
	"io"
)

//go:embed page.html
var pageSource string

type pageChart struct {
	Title string
	Image template.URL
}

// WriteHTML writes one page that needs no other file and runs no script.
func (r *Report) WriteHTML(w io.Writer) error {
	page, err := template.New("page").Funcs(template.FuncMap{
		"charts": r.pageCharts,
		"cells":  (*Result).cells,
		"remark": (*Result).remark,
		"comma":  comma,
		"colour": func(transport string) string { return colours[transport] },
		"legend": func() string { return legend },
	}).Parse(pageSource)
	if err != nil {
		return err
	}
	return page.Execute(w, r)
}

func (r *Report) pageCharts(w Workload) (drawn []pageChart, err error) {
	for _, f := range []figure{throughputFigure, cpuFigure, latencyFigure, memoryFigure} {
		plot, ok := r.plot(w, f, f.title)
		if !ok {
			continue
		}
		image, err := draw(nil, "", plot)
		if err != nil {
			return nil, err
		}
		// As an image, nothing in the SVG can act on the page.
		drawn = append(drawn, pageChart{f.title, template.URL("data:image/svg+xml;base64," + base64.StdEncoding.EncodeToString(image))})
	}
	return drawn, nil
}
