"""What XLA looks for in the output of ptxas, as xla/stream_executor/cuda has it. test_jax.py runs the real one."""
import re

from support import OURS, Case

HEAD = ".version 8.8\n.target sm_90a\n.address_size 64\n"


def crowded_kernel(values):
    loads = "".join(f"ld.volatile.global.u32 %r{i}, [%a+{4 * i}];\n" for i in range(values))
    stores = "".join(f"st.volatile.global.u32 [%a+{4 * i}], %r{i};\n" for i in range(values))
    return (f"{HEAD}.entry fusion_1(.param .u64 p) .maxnreg 32 {{\n.reg .u32 %r<{values}>; .reg .u64 %a;\n"
            f"ld.param.u64 %a, [p];\n{loads}{stores}}}\n")


class XlaTest(Case):
    def compile(self, ptx, architecture="sm_90a", status=0):
        """Returns standard error, which is all that XLA reads."""
        (self.folder / "in").write_text(ptx)
        return self.call("sh", "-c", '"$@" >/dev/null', "sh", OURS, "in", "-o", "out", f"-arch={architecture}",
                         "--warn-on-spills", status=status)

    def test_version(self):
        text = self.call("sh", "-c", '"$0" --version 2>/dev/null', OURS)
        self.assertEqual(re.search(r"\bV(\d+)\.(\d+)\.(\d+)\b", text).groups(), ("13", "0", "88"))

    def test_newest_ptx_version(self):
        text = self.call("sh", "-c", '"$0" --input-as-string ".version 99.99" >/dev/null', OURS, status=255)
        self.assertEqual(text.split("'")[1:2], ["9.0"])
        self.assertEqual(text.count("'"), 2)

    def test_unknown_architectures(self):
        for architecture in "sm_999", "sm_70":
            text = self.compile(crowded_kernel(1).replace("sm_90a", "sm_90"), architecture, status=255)
            self.assertIn("ptxas fatal   : Value '", text)
            self.assertIn("is not defined for option 'gpu-name'", text)

    def test_spills(self):
        self.assertEqual(self.compile(crowded_kernel(8)), "")
        text = self.compile(crowded_kernel(64))
        self.assertRegex(text, "warning.*Registers are spilled")
        self.assertRegex(text, r"function\s+'fusion_1',\s*[1-9]\d*\s+bytes\s+spill\s+stores,"
                               r"\s*[1-9]\d*\s+bytes\s+spill\s+loads")

    def test_too_few_registers(self):
        sums = ", ".join(f"%f{i}" for i in range(128))
        stores = "".join(f"st.shared.f32 [s+{4 * i}], %f{i};\n" for i in range(128))
        text = self.compile(f"{HEAD}.entry k() .maxnreg 64 {{\n.reg .f32 %f<128>; .shared .b32 s[128];\n"
                            "wgmma.fence.sync.aligned;\n"
                            f"wgmma.mma_async.sync.aligned.m64n256k16.f32.f16.f16 {{{sums}}}, 0, 0, 0, 1, 1, 0, 0;\n"
                            f"wgmma.commit_group.sync.aligned;\nwgmma.wait_group.sync.aligned 0;\n{stores}}}\n",
                            status=255)
        self.assertIn("ptxas fatal", text)
        self.assertRegex(text, "Register allocation failed|Insufficient registers")
