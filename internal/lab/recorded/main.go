// Command recorded plays recorded exchanges with providers through the transport, and
// scores the charges against their bills. It dials nothing.
//
// The folder holds exchanges.jsonl and litellm-prices.json. CONTRIBUTING.md describes both.
package main

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/llmsched/llmsched/spendcap"
)

func main() {
	verbose := flag.Bool("v", false, "list the calls that are wrong, refused or not covered by their reservation")
	flag.Parse()
	if flag.NArg() != 1 {
		fmt.Fprintln(os.Stderr, "usage: recorded [-v] FOLDER")
		os.Exit(2)
	}
	if err := run(os.Stdout, flag.Arg(0), *verbose); err != nil {
		fmt.Fprintln(os.Stderr, "recorded:", err)
		os.Exit(1)
	}
}

func run(out io.Writer, dir string, verbose bool) error {
	prices, err := readPrices(filepath.Join(dir, "litellm-prices.json"))
	if err != nil {
		return err
	}
	exchanges, err := readExchanges(filepath.Join(dir, "exchanges.jsonl"))
	if err != nil {
		return err
	}
	board := newBoard()
	for _, x := range exchanges {
		if err := board.add(x, prices); err != nil {
			return fmt.Errorf("exchange %d: %w", x.number, err)
		}
	}
	if err := board.repeatDearest(prices); err != nil {
		return err
	}
	return errors.Join(board.print(out, verbose), board.check())
}

func readPrices(path string) (spendcap.Prices, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return spendcap.LoadLiteLLM(file, nil)
}

func readExchanges(path string) ([]*exchange, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var exchanges []*exchange
	for decoder := json.NewDecoder(file); decoder.More(); {
		x := &exchange{number: len(exchanges) + 1}
		if err := decoder.Decode(x); err != nil {
			return nil, fmt.Errorf("%s: exchange %d: %w", path, x.number, err)
		}
		exchanges = append(exchanges, x)
	}
	return exchanges, nil
}
