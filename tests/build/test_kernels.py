import platform
import re
import unittest

from support import BUILD, ROOT, attempt, fresh, run

LIBRARY = BUILD / "ops/halograd_library.pack"


def generate(file, kernel, target, outputs, *parameters):
    folder = fresh(kernel)
    folder.mkdir(parents=True)
    generator = LIBRARY / f"{file}_generator"
    run(generator, "-g", kernel, "-o", folder, "-e", outputs, f"target={target}", *parameters)
    return folder


def shipped_object(file, kernel):
    (path,) = (LIBRARY / f"{file}.cache").glob(f"hgk_{kernel}_*.o")
    return path


def instructions(file, kernel):
    return run("objdump", "-d", "--no-show-raw-insn", shipped_object(file, kernel)).splitlines()


def machine_code(path):
    """Without the names, and without the function that gives Halide's metadata."""
    listing = run("objdump", "-d", path).partition("_metadata")[0]
    return re.findall(r"^ *\w+:\t([\w ]+)", listing, re.MULTILINE)


class Kernels(unittest.TestCase):
    def test_a_generator_takes_halides_command_line(self):
        outputs = "object,c_header,stmt_html,assembly"
        folder = generate("activations", "relu_vjp_f32", "arm-64-linux", outputs)
        self.assertIn("int relu_vjp_f32(", (folder / "relu_vjp_f32.h").read_text())
        self.assertRegex((folder / "relu_vjp_f32.s").read_text(), r"fcm\w+\s+v\d+\.4s")
        self.assertTrue((folder / "relu_vjp_f32.o").read_bytes().startswith(b"\x7fELF"))
        self.assertIn("<html", (folder / "relu_vjp_f32.stmt.html").read_text())

    def test_a_generator_can_emit_the_code_that_the_build_ships(self):
        for file, kernel in (("activations", "relu_vjp_f32"), ("matmul", "mm_forward_form0_f32")):
            with self.subTest(kernel):
                table = f"table={ROOT}/schedules/tuning/cpu.txt"
                folder = generate(file, kernel, "host", "object", "shipped=true", table)
                code = machine_code(folder / f"{kernel}.o")
                self.assertGreater(len(code), 50)
                self.assertEqual(code, machine_code(shipped_object(file, kernel)))

    def test_a_generator_takes_the_knobs_as_parameters(self):
        for lanes in (2, 4):
            knobs = (f"lanes={lanes}", "elementwise_vectors=1")
            folder = generate("activations", "relu_vjp_f32", "host", "stmt", *knobs)
            widths = re.findall(r"ramp\(.*, 1, (\d+)\)", (folder / "relu_vjp_f32.stmt").read_text())
            self.assertEqual(set(widths), {str(lanes)})
        generator = [LIBRARY / "activations_generator", "-g", "relu_vjp_f32", "-o", folder]
        for setting, cause in (("lanes=3", "lanes cannot be '3'"), ("lnaes=4", "lnaes")):
            result = attempt(*generator, "target=host", setting)
            self.assertNotEqual(result.returncode, 0)
            self.assertIn(cause, result.stdout)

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

    @unittest.skipUnless(platform.machine() == "x86_64", "it reads x86 assembly")
    def test_bf16_pairs_make_a_clean_tile_that_intel_can_run_too(self):
        """Whatever this machine has."""
        kernel, target = (
            "mm_forward_form10_f32",
            "x86-64-linux-avx-avx2-fma-f16c-avx512-avx512_skylake",
        )
        text = (
            generate("matmul", kernel, target, "assembly", "shipped=true") / f"{kernel}.s"
        ).read_text()
        stretches = re.split(r"\tj\w+\t|\n\.LBB\w+:", text)
        tile = max(stretches, key=lambda stretch: stretch.count("vdpbf16ps"))
        self.assertGreaterEqual(tile.count("vdpbf16ps"), 16)
        self.assertNotRegex(tile, r"zmm\d+, .*\(%r[sb]p")
        self.assertNotRegex(text, r"\t(extrq|insertq|movnts[sd])\t")
