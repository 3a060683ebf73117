package statuspage_test

import (
	"context"
	"flag"
	"fmt"
	"html"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/internal/lab/testserver"
	"github.com/llmsched/llmsched/quota"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/throttle"
)

var screenshot = flag.String("screenshot", "", "PNG `file` for a picture of the page")

var markupNames = []string{
	`<script>document.title="ran"</script>`,
	`"><img src="/fetched" onerror="document.title='ran'">`,
	`</table><h2>capped & co`,
}

// browse returns the document as it is after a few refreshes.
func browse(t *testing.T, url string) string {
	var browser string
	for _, name := range []string{"chromium", "chromium-browser", "google-chrome"} {
		if path, err := exec.LookPath(name); err == nil {
			browser = path
			break
		}
	}
	if browser == "" {
		testserver.Require(t, fmt.Errorf("chromium: %w", testserver.ErrMissing))
	}
	args := []string{
		"--headless", "--disable-gpu", "--disable-dev-shm-usage", "--disable-background-networking",
		"--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--user-data-dir=" + t.TempDir(),
		"--window-size=1280,1250", "--virtual-time-budget=3500", "--dump-dom",
	}
	// The sandbox cannot start as root, nor on a runner that forbids user namespaces.
	if os.Geteuid() == 0 || os.Getenv("CI") == "true" {
		args = append(args, "--no-sandbox")
	}
	if *screenshot != "" {
		args = append(args, "--screenshot="+*screenshot)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	var complaints strings.Builder
	cmd := exec.CommandContext(ctx, browser, append(args, url)...)
	cmd.Stderr, cmd.WaitDelay = &complaints, 10*time.Second
	dom, err := cmd.Output()
	require.NoError(t, err, complaints.String())
	return string(dom)
}

func TestInABrowserThePageRefreshesAndNamesStayText(t *testing.T) {
	mock := clock.NewMock()
	r := newRig(t, scheduler.Config{Clock: mock, Plan: plans, Routes: map[string]scheduler.Route{
		"m": {Limits: []throttle.Limit{{Unit: quota.Tokens, Max: 100_000, Per: time.Hour}, {Unit: quota.Requests, Max: 500, Per: time.Hour}}},
	}})
	r.enqueue(1200, call("import"))
	r.enqueue(300, call("paused"))
	require.NoError(t, r.PauseTenant("paused"))
	mock.Add(45 * time.Second)
	r.run(60, call("chat"))
	r.run(10, call("capped-trial"))
	r.run(4, call("capped-team"))
	for _, name := range append(markupNames, "not UTF-8 \xff", strings.Repeat("long ", 100)) {
		r.run(3, call(name))
	}
	r.run(1, scheduler.Call{Tenant: "chat", Model: "<i>model</i>"})

	var views, strays atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if request.URL.Path != "/status" {
			strays.Add(1)
		} else if views.Add(1) == 2 {
			assert.NoError(t, r.queue.Enqueue(t.Context(), call("latecomer"), 0))
		}
		r.page.ServeHTTP(w, request)
	}))
	defer server.Close()
	dom := browse(t, server.URL+"/status")

	assert.Contains(t, dom, "<bdi>latecomer</bdi>", "only a refresh shows it")
	assert.Contains(t, dom, `role="status" hidden`)
	assert.Contains(t, dom, "<title>llmsched status</title>")
	assert.Zero(t, strays.Load(), "requests for anything but the page")
	for _, name := range append(markupNames, "<i>model</i>") {
		assert.Contains(t, dom, "<bdi>"+strings.NewReplacer("&#34;", `"`, "&#39;", "'").Replace(html.EscapeString(name))+"</bdi>")
	}
	assert.Contains(t, dom, `href="?tenant=not%20UTF-8%20%ff"`)
	assert.Contains(t, dom, "1,200 queued, oldest 45 s")
	assert.Contains(t, dom, "an operator's pause")
	assert.Contains(t, dom, `<div class="bar"><i style="width:40.0%"></i></div><small>0.04 of 0.10 a day`)
}
