import platform
import re
import unittest

from support import BUILD, fresh, run

LIBRARY = BUILD / "ops/halograd_library.pack"


def generate(file, kernel, target, outputs):
    folder = fresh(kernel)
    folder.mkdir(parents=True)
    generator = LIBRARY / f"{file}_generator"
    run(generator, "-g", kernel, "-o", folder, "-e", outputs, f"target={target}")
    return folder


def instructions(file, kernel):
    (path,) = (LIBRARY / f"{file}.cache").glob(f"hgk_{kernel}_*.o")
    return run("objdump", "-d", "--no-show-raw-insn", path).splitlines()


class Kernels(unittest.TestCase):
    def test_a_generator_takes_halides_command_line(self):
        outputs = "object,c_header,stmt_html,assembly"
        folder = generate("activations", "relu_vjp_f32", "arm-64-linux", outputs)
        self.assertIn("int relu_vjp_f32(", (folder / "relu_vjp_f32.h").read_text())
        self.assertRegex((folder / "relu_vjp_f32.s").read_text(), r"fcm\w+\s+v\d+\.4s")
        self.assertTrue((folder / "relu_vjp_f32.o").read_bytes().startswith(b"\x7fELF"))
        self.assertIn("<html", (folder / "relu_vjp_f32.stmt.html").read_text())

    def test_a_generators_name_has_no_underscores_that_halide_refuses(self):
        folder = generate("optimizers", "fused_sgd_forward_f32", "host", "c_header")
        self.assertTrue((folder / "fused_sgd_forward_f32.h").exists())

    @unittest.skipUnless(platform.machine() == "x86_64", "it reads x86 assembly")
    def test_register_tiles_are_packed_fmas_without_spills(self):
        """Halide calls FMA once a lane, and only a heuristic of LLVM's packs the calls again."""
        for file, kernel in (
            ("matmul", "mm_forward_form0_f32"),
            ("convolution", "convolution_forward_transposed0_form0_f32"),
            ("convolution", "convolution_vjp_transposed0_step1_form0_f32"),
        ):
            with self.subTest(kernel):
                lines = instructions(file, kernel)
                fmas = [at for at, line in enumerate(lines) if "vfmadd" in line]
                if not any("%ymm" in line for line in lines):
                    self.skipTest("this build has baseline kernels")
                self.assertGreaterEqual(len(fmas), 12)
                self.assertEqual(
                    [at for at in fmas if not re.search(r"vfmadd\d+ps", lines[at])], []
                )
                tile = lines[fmas[0] : fmas[11] + 1]
                self.assertEqual(
                    [line for line in tile if re.search(r"mm\d+,.*\(%r[sb]p", line)], []
                )

    @unittest.skipUnless(platform.machine() == "x86_64", "it reads x86 assembly")
    def test_avx2_takes_four_terms_in_a_turn_of_the_tile(self):
        folder = generate(
            "matmul", "mm_forward_form0_f32", "x86-64-linux-avx-avx2-fma-f16c-sse41", "assembly"
        )
        stretches = re.split(r"\tj\w+\t", (folder / "mm_forward_form0_f32.s").read_text())
        self.assertEqual(max(stretch.count("vfmadd") for stretch in stretches), 4 * 12)

    @unittest.skipUnless(platform.machine() == "x86_64", "it reads x86 assembly")
    def test_prefetched_lines_stay_in_every_cache(self):
        lines = instructions("matmul", "mm_forward_form0_f32")
        hints = {hint for line in lines for hint in re.findall(r"\bprefetch\w+", line)}
        self.assertEqual(hints, {"prefetcht0"})
