"""Counts small hand-written listings, and sees each budget fail."""

import sys
import unittest
from dataclasses import replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from kernel_report import budgets, matvec, sass, trace  # noqa: E402
from kernel_report.lowered import ARCHITECTURES, Dispatch, Kernel, ModelStep, Weights  # noqa: E402
from kernel_report.sass import ReportError  # noqa: E402

SM_90 = ARCHITECTURES["sm_90"]
# Four words of arguments, and then pointers to the metadata, an input and two matrices.
INPUT, MATRIX, OTHER_MATRIX = (f"c[0x0][{SM_90.parameters_at + 16 + 8 * index:#x}]" for index in (1, 2, 3))
BOUND = f"c[0x0][{SM_90.parameters_at:#x}]"
WIDE = "LDG.E.128.CONSTANT R8, desc[UR6][R4.64+0x10]"
DOTS = "IDP.4A.S8.S8 R20, R8.reuse, R12, R20\n" * 4
SET_UP = f"""S2R R0, SR_TID.X
LDC.64 R2, {MATRIX}
LDC.64 R6, {INPUT}"""
END = "SHFL.BFLY PT, R21, R20, 0x1, 0x1f\nFADD R20, R20, R21\nEXIT"


def listing(text):
    lines = enumerate(filter(None, text.splitlines()))
    return "\n".join(line if line.endswith(":") else f"        /*{16 * at:04x}*/   {line} ;" for at, line in lines)


def loop(load=WIDE, more="", unroll=1, set_up=SET_UP):
    """Each of a warp's threads multiplies 16 weights in a trip of 10 instructions, up to the first argument."""
    trip = f"""IMAD.WIDE.U32 R4, R0, 0x10, R2
{load}
LDG.E.128 R12, desc[UR6][R6.64]
{DOTS}{more}
IADD3 R0, R0, 0x20, RZ
"""
    return f"{set_up}\n.L_x_0:\n{trip * unroll}ISETP.GE.U32.AND P0, PT, R0, {BOUND}, PT\n@!P0 BRA `(.L_x_0)\n{END}"


def kernel(name, text="EXIT", **figures):
    figures = {"shared_bytes": 0, "registers": 32, "spilled_bytes": 0, "threads": 32} | figures
    made = Kernel(SM_90, name, "stem", **figures)
    vars(made)["code"] = sass.parse(listing(text))
    return made


def dispatch(kernel, trips=4, type="Q4_K", blocks=2):
    weights = Weights(type, values=blocks * trips * 32 * 16, bytes=1)
    return Dispatch(kernel, [32 * trips, 0, 0, 0], [blocks, 1, 1], [None, None, weights], is_in_layer=True)


def cost(text, **options):
    [(_, result)] = dispatch(kernel("matvec", text), **options).costs
    return result


def step(*dispatches, model="Q4_K", download_bytes=1028):
    return ModelStep(model, layers=1, tokens=1, dispatches=list(dispatches), download_bytes=download_bytes)


class Parser(unittest.TestCase):
    def test_guards_modifiers_operands_and_labels(self):
        text = "\t.align\t128\nguanaco_kernel:\n" + listing(f"NOP\n.L_x_0:\n@!UP1 {WIDE}\n@P0 BRA P1, `(.L_x_0)")
        nop, load, branch = sass.parse(text)
        self.assertEqual((nop.guard, nop.operands, nop.target), ("PT", (), None))
        self.assertEqual((load.guard, load.opcode, load.width), ("!UP1", "LDG", 16))
        self.assertEqual(load.operands, ("R8", "desc[UR6][R4.64+0x10]"))
        self.assertEqual((branch.operands, branch.target), (("P1",), 1))

    def test_what_it_cannot_read_is_an_error(self):
        for text in ["", "/*0000*/ NOP", listing("BRA `(.L_x_9)")]:
            self.assertRaises(ReportError, sass.parse, text)


class Integers(unittest.TestCase):
    def test_each_instruction(self):
        for text, expected in [
            ("IADD3 R0, R1, -R2, 0x5", 0x8000_0003),
            ("IADD3 RZ, P0, R1, R1, RZ\nIMAD.X R0, RZ, RZ, R2, P0", 4),
            ("IADD3 RZ, P0, R2, -RZ, RZ\nIADD3.X R0, R2, ~RZ, RZ, P0, !PT", 3),
            ("IMAD.WIDE.U32 R4, R1, 0x4, RZ\nMOV R0, R5", 2),
            ("IMAD.WIDE R4, R1, 0x4, RZ\nMOV R0, R5", 0xFFFF_FFFE),
            ("IMAD.HI.U32 R0, R1, 0x8, RZ", 4),
            ("LEA R0, R2, R2, 0x4", 51),
            ("LEA.HI R0, R1, R2, RZ, 0x2", 5),
            ("LEA.HI.X.SX32 R0, R1, R2, 0x1, !PT", 2),
            ("LOP3.LUT R0, R1, R2, RZ, 0xc0, !PT", 1),
            ("LOP3.LUT P0, RZ, R2, 0x4, RZ, 0xc0, !PT\nSEL R0, R1, R2, P0", 3),
            ("SHF.R.S32.HI R0, RZ, 0x1e, R1", 0xFFFF_FFFE),
            ("SHF.R.U32.HI R0, RZ, 0x1e, R1", 2),
            ("SHF.L.U64.HI R0, R1, 0x1, R2", 7),
            ("PRMT R0, R1, 0xb403, R2", 0xFF03_0180),
            ("VIMNMX R0, R1, R2, PT", 0x8000_0001),
            ("VIADDMNMX.U32 R0, R1, 0x1, R2, PT", 3),
            ("ISETP.LT.AND P0, P1, R1, R2, PT\nPLOP3.LUT P2, PT, P0, P1, PT, 0x20, 0x0\n@P2 MOV R0, 0x7", 7),
            ("ISETP.GE.U32.AND P0, PT, R2, R1, PT\nISETP.GE.AND.EX P0, PT, RZ, RZ, PT, P0\nSEL R0, R1, R2, P0", 3),
            ("UMOV UR4, 0x2\nUIADD3 UR4, UR4, 0x1, URZ\nMOV R0, UR4", 3),
            ("HFMA2.MMA R0, -RZ, RZ, 0, 2.384185791015625e-07", 4),
            ("I2F.U32.RP R0, R2\nMUFU.RCP R0, R0\nVIADD R0, R0, 0xffffffe\nF2I.FTZ.U32.TRUNC.NTZ R0, R0", 0x5555_5480),
            ("MUFU.RSQ R0, R2", "MUFU.RSQ"),
            ("POPC R0, R2", "POPC"),
            ("FSETP.GT.AND P0, PT, R1, R2, PT\n@P0 MOV R0, 0x1", "FSETP.GT.AND"),
        ]:
            thread = trace.Thread(trace.Launch({}, frozenset()), 0, 0)
            for instruction in sass.parse(listing(f"MOV R1, 0x80000001\nMOV R2, 0x3\n{text}")):
                if guard := thread.read(instruction.guard):
                    thread.execute(instruction, guard)
            self.assertEqual(thread.read("R0"), expected, text)


class MainLoop(unittest.TestCase):
    def test_a_plain_loop(self):
        result = cost(loop())
        self.assertEqual((result.instructions, result.all_instructions), (10 / 16, (3 + 40 + 3) / 64))
        self.assertEqual((result.global_loads, result.wide_share, result.opcodes["IDP"]), (2 / 16, 1, 1 / 4))

    def test_unrolling_saves_only_its_branches(self):
        self.assertEqual(cost(loop(unroll=2)).instructions, 18 / 32)
        straight = f"{SET_UP}\nIMAD.WIDE.U32 R4, R0, 0x10, R2\n{WIDE}\n{DOTS}{END}"
        self.assertEqual(cost(straight, trips=1).instructions, 5 / 16)

    def test_loading_weights_twice_does_not_count_as_more_weights(self):
        result = cost(loop(more="LDG.E R16, desc[UR6][R4.64]"))
        self.assertEqual((result.instructions, result.wide_share), (11 / 16, 16 / 20))

    def test_a_prologue_with_a_loop_and_a_slow_path_is_not_the_main_loop(self):
        prologue = f"""{SET_UP}
MOV R1, RZ
.L_x_1:
LDG.E R12, desc[UR6][R6.64]
VIADD R1, R1, 0x1
ISETP.NE.AND P1, PT, R1, 0x9, PT
@P1 BRA `(.L_x_1)
FCHK P1, R12, R12
@!P1 BRA `(.L_x_2)
EXIT
.L_x_2:
BAR.SYNC.DEFER_BLOCKING 0x0"""
        self.assertEqual(cost(loop(set_up=prologue)).instructions, 10 / 16)

    def test_a_table_lookup_is_no_weight_load(self):
        result = cost(loop(more="IMAD.WIDE.U32 R16, R8, 0x4, R6\nLDG.E R16, desc[UR6][R16.64]\nLDS R17, [R8]"))
        self.assertEqual((result.global_loads, result.shared_loads, result.wide_share), (3 / 16, 1 / 16, 1))

    def test_each_matrix_of_a_dispatch_has_its_own_workgroups(self):
        choice = f"{SET_UP}\nS2UR UR4, SR_CTAID.X\nISETP.LE.U32.AND P1, PT, 0x5, UR4, PT\n@P1 LDC.64 R2, {OTHER_MATRIX}"
        one = dispatch(kernel("matvec", loop(set_up=choice, more="@!P1 BRA `(.L_x_1)\nNOP\n.L_x_1:")), blocks=5)
        both = replace(one, grid=[7, 1, 1], weights=[*one.weights, Weights("Q6_K", 2 * 4 * 32 * 16, 1)])
        self.assertEqual([(type, it.instructions) for type, it in both.costs], [("Q4_K", 11 / 16), ("Q6_K", 12 / 16)])

    def test_a_loop_that_is_not_found_or_not_understood_is_an_error(self):
        for text, message in [
            (loop(load="NOP"), "loads no weights"),
            (loop().replace(DOTS, "IDP.4A.S8.S8 R20, R8, R12, R20\n"), "16 products for 64 weights"),
            (loop(more="POPC R0, R0"), "depends on POPC"),
            (loop(more="BREV R16, R2\nLDG.E R16, desc[UR6][R16.64]"), "an address in the main loop depends on BREV"),
            (loop(more="ISETP.EQ.AND P1, PT, R8, RZ, PT\n@P1 BRA `(.L_x_1)\nNOP\n.L_x_1:"), "depends on weights"),
        ]:
            with self.assertRaisesRegex(ReportError, message):
                cost(text)

    def test_runs_of_workgroups(self):
        self.assertEqual(list(matvec.runs(6, "aaabcc".__getitem__)), [range(3), range(3, 4), range(4, 6)])


class Budgets(unittest.TestCase):
    def holds(self, verdicts):
        return [verdict.holds for verdict in verdicts]

    def test_instructions_by_type_path_and_family(self):
        def matvec_of(family, count):
            return dispatch(kernel(family, loop(more="NOP\n" * (count - 10))))

        for path, type, limit in [("int8", "Q6_K", 48), ("int8", "IQ2_XXS", 72), ("float", "NVFP4", 96)]:
            sample = step(matvec_of("matvec", limit), matvec_of("matvec_fused", limit + 1), model=type)
            self.assertEqual(self.holds(budgets.instructions(path, sample)), [True, False])
        self.assertEqual(self.holds(budgets.instructions("int8", step(matvec_of("matvec_fused", 10)))), [False, True])

    def test_instructions_in_a_models_worst_matvec_of_each_type(self):
        def matvec_of(type, count):
            it = dispatch(kernel(f"matvec {type} {count}", loop(more="NOP\n" * (count - 10))))
            return replace(it, weights=[weights and replace(weights, type=type) for weights in it.weights])

        matvecs = [("Q4_K", 49), ("Q4_K", 48), ("IQ2_XXS", 72), ("F32", 100)]
        decode = step(*(matvec_of(*it) for it in matvecs))
        self.assertEqual(self.holds(budgets.model_instructions(decode)), [False, True])
        self.assertEqual(self.holds(budgets.model_instructions(step(matvec_of("F32", 10)))), [False])

    def test_wide_loads(self):
        for bytes, holds in [("U8", True), ("U16", False)]:
            text = loop(more=f"LDG.E.{bytes} R16, desc[UR6][R4.64]")
            self.assertEqual(self.holds(budgets.wide_loads(step(dispatch(kernel("matvec", text))))), [holds])
        self.assertEqual(self.holds(budgets.wide_loads(step())), [False])

    def test_registers(self):
        for count, holds in [(128, True), (129, False)]:
            kernels = [replace(kernel("matvec_fused"), registers=count), replace(kernel("attention"), registers=255)]
            self.assertEqual(self.holds(budgets.registers(step(*map(dispatch, kernels)))), [holds])
        self.assertEqual(self.holds(budgets.registers(step())), [False])

    def test_spills(self):
        clean = {"VGPRs": 64, "LDS size": 0, "Spilled VGPRs": 0, "Spilled SGPRs": 0, "Scratch size": 0}
        kernels = [kernel("scan"), Kernel.of_radv("scan", "", clean), kernel("scan", spilled_bytes=4)]
        kernels += [Kernel.of_radv("scan", "", clean | {name: 1}) for name in list(clean)[2:]]
        verdicts = [verdict for it in kernels for verdict in budgets.spills("", [step(dispatch(it))])]
        self.assertEqual(self.holds(verdicts), [True, True] + [False] * 4)

    def test_dispatches_and_read_back(self):
        attention, other = dispatch(kernel("attention F16")), dispatch(kernel("fused"))
        for counts, holds in [([6, 6, 6], True), ([5, 7, 6], False), ([6, 6], False)]:
            decode = replace(step(*(it for count in counts for it in [attention] + [other] * (count - 1))), layers=3)
            self.assertEqual(self.holds(budgets.dense_layer(decode)), [holds])
        for size, holds in [(4092, True), (4096, False)]:
            self.assertEqual(self.holds(budgets.download(step(download_bytes=size))), [holds])

    def test_integer_mma_in_every_quantised_tile(self):
        integer = dispatch(kernel("matmul_tile Q4_K", "IMMA.16832.S8.S8 R4, R8.ROW, R12.COL, RZ"))
        half = kernel("matmul_tile other", "HMMA.16816.F32 R4, R8, R12, RZ")
        for dispatches, holds in [
            ([integer, dispatch(half, type="F16"), dispatch(kernel("embed"))], True),
            ([integer, dispatch(half)], False),
            ([], False),
        ]:
            self.assertEqual(self.holds(budgets.integer_tiles(step(*dispatches))), [holds])

    def test_attention_has_mma_within_an_rtx_cards_shared_memory(self):
        mma = "HMMA.16816.F32 R4, R8, R12, RZ"
        for text, kib, holds in [(mma, 99, True), (mma, 100, False), ("FFMA R4, R8, R12, RZ", 16, False)]:
            prefill = step(dispatch(kernel("attention", text, shared_bytes=kib << 10)), dispatch(kernel("tile", mma)))
            self.assertEqual(self.holds(budgets.attention(prefill)), [holds])

    def test_occupancy_is_the_least_that_registers_memory_and_slots_allow(self):
        for figures, warps in [
            ({"threads": 128, "registers": 126}, 16),
            ({"threads": 128, "registers": 129}, 12),
            ({"threads": 256, "shared_bytes": 114 << 10}, 8),
            ({"threads": 32}, 32),
        ]:
            self.assertEqual(kernel("scan", **figures).occupancy, warps / 64)
