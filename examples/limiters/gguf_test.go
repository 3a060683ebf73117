package limiters_test

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
)

// gguf builds a model file in llama.cpp's format, version 3.
type gguf struct {
	metadata, index, weights []byte
	keys, tensors            uint64
}

// The format's codes for types.
const ggufUint32, ggufInt32, ggufFloat32, ggufString, ggufArray uint32 = 4, 5, 6, 8, 9

func encode(to []byte, values ...any) []byte {
	for _, value := range values {
		switch value := value.(type) {
		case string:
			to = append(encode(to, uint64(len(value))), value...)
		case []string:
			for _, text := range value {
				to = encode(to, text)
			}
		default:
			to = must(binary.Append(to, binary.LittleEndian, value))
		}
	}
	return to
}

func align(data []byte) []byte { return append(data, make([]byte, -len(data)&31)...) }

func (g *gguf) set(key string, typeAndValue ...any) {
	g.metadata, g.keys = encode(encode(g.metadata, key), typeAndValue...), g.keys+1
}

func (g *gguf) add(name string, columns, rows int, weight func(row, column int) float32) {
	const float32Tensor uint32 = 0
	g.index = encode(g.index, name+".weight", uint32(2), uint64(columns), uint64(rows), float32Tensor, uint64(len(g.weights)))
	values := make([]float32, rows*columns)
	for i := range values {
		values[i] = weight(i/columns, i%columns)
	}
	g.weights, g.tensors = align(encode(g.weights, values)), g.tensors+1
}

// tinyModel returns a llama of random weights that writes printable characters and
// never stops by itself, so that every answer is as long as its limit.
func tinyModel() []byte {
	const width, hidden, layers = 64, 128, 2
	const normal, unknown, control, rawByte int32 = 1, 2, 3, 6
	tokens, kinds := []string{"<unk>", "<s>", "</s>"}, []int32{unknown, control, control}
	for b := range 256 {
		tokens, kinds = append(tokens, fmt.Sprintf("<0x%02X>", b)), append(kinds, rawByte)
	}
	for _, letter := range "▁abcdefghijklmnopqrstuvwxyz" {
		tokens, kinds = append(tokens, string(letter)), append(kinds, normal)
	}

	var g gguf
	g.set("general.architecture", ggufString, "llama")
	g.set("llama.context_length", ggufUint32, uint32(4096))
	g.set("llama.embedding_length", ggufUint32, uint32(width))
	g.set("llama.feed_forward_length", ggufUint32, uint32(hidden))
	g.set("llama.block_count", ggufUint32, uint32(layers))
	g.set("llama.attention.head_count", ggufUint32, uint32(2))
	g.set("llama.attention.layer_norm_rms_epsilon", ggufFloat32, float32(1e-5))
	g.set("tokenizer.ggml.model", ggufString, "llama")
	g.set("tokenizer.ggml.tokens", ggufArray, ggufString, uint64(len(tokens)), tokens)
	g.set("tokenizer.ggml.scores", ggufArray, ggufFloat32, uint64(len(tokens)), make([]float32, len(tokens)))
	g.set("tokenizer.ggml.token_type", ggufArray, ggufInt32, uint64(len(tokens)), kinds)

	source := rand.New(rand.NewPCG(1, 1))
	noise := func(int, int) float32 { return float32(source.NormFloat64()) / 50 }
	one := func(int, int) float32 { return 1 }
	// Every token has 1 in its first column, which the output layer turns against all but letters.
	withFirst := func(first func(row int) float32) func(int, int) float32 {
		return func(row, column int) float32 {
			if column == 0 {
				return first(row)
			}
			return noise(row, column)
		}
	}
	g.add("token_embd", width, len(tokens), withFirst(func(int) float32 { return 1 }))
	g.add("output", width, len(tokens), withFirst(func(row int) float32 {
		if kinds[row] == normal {
			return 1
		}
		return -3
	}))
	g.add("output_norm", width, 1, one)
	for layer := range layers {
		block := fmt.Sprintf("blk.%d.", layer)
		g.add(block+"attn_norm", width, 1, one)
		g.add(block+"ffn_norm", width, 1, one)
		for _, name := range []string{"attn_q", "attn_k", "attn_v", "attn_output"} {
			g.add(block+name, width, width, noise)
		}
		g.add(block+"ffn_gate", width, hidden, noise)
		g.add(block+"ffn_up", width, hidden, noise)
		g.add(block+"ffn_down", hidden, width, noise)
	}
	return append(align(encode([]byte("GGUF"), uint32(3), g.tensors, g.keys, g.metadata, g.index)), g.weights...)
}
