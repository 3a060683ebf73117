package limiters_test

import (
	"cmp"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/examples/limiters"
	"github.com/llmsched/llmsched/internal/lab/testserver"
)

var realTime = flag.Bool("real", false, "run nginx and llama.cpp on loopback, in real time")

// program finds a server, or says how to install it.
func program(t *testing.T, name, install string) string {
	if !*realTime {
		t.Skip("needs -real")
	}
	for _, candidate := range []string{name, "/usr/sbin/" + name} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	t.Fatalf("%s is not on the PATH. Install it with: %s", name, install)
	return ""
}

// loopback keeps no connection open: an idle one ties up a thread of llama.cpp's.
var loopback = &http.Transport{DisableKeepAlives: true}

// serve runs a server until the test ends, and returns its URL once /health answers.
func serve(t *testing.T, command func(port string) *exec.Cmd) string {
	port, err := testserver.FreePort()
	require.NoError(t, err)
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	require.NoError(t, err)
	defer log.Close()
	cmd, url := command(strconv.Itoa(port)), fmt.Sprint("http://127.0.0.1:", port)
	cmd.Stdout, cmd.Stderr = log, log
	process, err := testserver.StartProcess(cmd)
	require.NoError(t, err)
	t.Cleanup(func() { process.Stop(os.Interrupt) })

	err = process.WaitReady(func() bool {
		resp, err := loopback.RoundTrip(must(http.NewRequestWithContext(t.Context(), http.MethodGet, url+"/health", nil)))
		return err == nil && resp.Body.Close() == nil && resp.StatusCode == http.StatusOK
	})
	require.NoError(t, err, "%s", must(os.ReadFile(log.Name())))
	return url
}

const nginxConfig = `
daemon off;
master_process off;
pid nginx.pid;
error_log stderr crit;
events { worker_connections 2048; }
http {
	access_log off;
	client_body_temp_path body;
	proxy_temp_path proxy;
	fastcgi_temp_path fastcgi;
	uwsgi_temp_path uwsgi;
	scgi_temp_path scgi;
	limit_req_zone $binary_remote_addr zone=calls:1m rate=10r/s;
	server {
		listen 127.0.0.1:%s;
		location /health { return 200; }
		location / { limit_req zone=calls%s; proxy_pass %s; }
	}
}
`

func TestRealNginx(t *testing.T) {
	nginx := program(t, "nginx", "apt-get install nginx")
	var calls atomic.Uint64
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if call := read(req, limiters.NewRandom(*firstSeed, calls.Add(1))); anyTime(req.Context(), call) {
			w.Header().Set("Content-Type", "application/json")
			_, _ = io.WriteString(w, call.reply())
		}
	}))
	defer upstream.Close()

	// Each run has an nginx of its own. Backoff keeps the machine busy, so it goes afterwards.
	settings := []string{"", " burst=10 nodelay", " burst=10", "; limit_req_status 429"}
	work := limiters.Backlog{Rate: 10, Duration: 2 * time.Minute, WarmUp: 20 * time.Second, Seed: *firstSeed}
	got := make([][2]limiters.Usage, len(settings))
	for j, backoff := range []bool{false, true} {
		var runs sync.WaitGroup
		for i, setting := range settings {
			url := serve(t, func(port string) *exec.Cmd {
				dir := t.TempDir()
				require.NoError(t, os.WriteFile(filepath.Join(dir, "nginx.conf"), fmt.Appendf(nil, nginxConfig, port, setting, upstream.URL), 0o600))
				return exec.CommandContext(t.Context(), nginx, "-p", dir, "-c", "nginx.conf", "-e", "stderr")
			})
			runs.Go(func() {
				var err error
				got[i][j], err = work.Run(t.Context(), limiters.Target{URL: url, Base: loopback, Backoff: backoff})
				assert.NoError(t, err)
			})
		}
		runs.Wait()
		work.Duration = 50 * time.Second // backoff has nothing to learn
	}
	for i, setting := range settings {
		report(t, "nginx 10/s, "+cmp.Or(strings.TrimLeft(setting, "; "), "defaults"), got[i][0], got[i][0].Used >= 0.7, true)
		reportBaseline(got[i][1])
	}
}

func TestRealLlama(t *testing.T) {
	llama := program(t, "llama-server", "micromamba create -y -p DIR -c conda-forge 'llama.cpp=*=cpu*', and add DIR/bin to the PATH")
	model := filepath.Join(t.TempDir(), "tiny.gguf")
	require.NoError(t, os.WriteFile(model, tinyModel(), 0o600))
	const sequences = 8
	url := serve(t, func(port string) *exec.Cmd {
		return exec.CommandContext(t.Context(), llama, "-m", model, "--offline", "--host", "127.0.0.1", "--port", port, "--chat-template", "chatml",
			"-np", strconv.Itoa(sequences), "-c", strconv.Itoa(sequences*1024), "-t", "1", "--cache-ram", "0", "--log-disable")
	})

	work := limiters.Import{Calls: 2 * sequences, SmallPerSecond: 0.1, Seed: *firstSeed}
	run := func(target limiters.Target) limiters.Outcome {
		target.URL, target.Base = url, loopback
		outcome, err := work.Run(t.Context(), target)
		require.NoError(t, err)
		return outcome
	}
	var known limiters.Target
	known.Config.MaxInFlight = sequences
	// A short run shows the machine's speed, so that the real ones take about a minute each.
	perSecond := float64(work.Calls) / run(known).Took.Seconds()
	work.Calls, work.SmallPerSecond = min(max(int(60*perSecond), 100), 200*sequences), perSecond/5
	typed := run(known)
	fmt.Printf("%-*s %v\n", nameWidth, fmt.Sprintf("llama.cpp, %d sequences, %d calls, size typed in", sequences, work.Calls), typed)
	got := compare(run(limiters.Target{}), typed)
	report(t, "    nothing typed in", got, got.met(), true)
	reportBaseline(compare(run(limiters.Target{Backoff: true}), typed))
}
