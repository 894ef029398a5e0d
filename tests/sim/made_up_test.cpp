// The race detector, and the search for made-up launches.
#include <catch2/catch.hpp>
#include <filesystem>

#include "common/environment.h"
#include "sim/judge.h"
#include "specimen.h"

namespace ptxng::test {
namespace {

sim::Judgement judgeMadeUp(const std::string& body, const std::string& referenceBody, const std::string& cache = "") {
  const sim::Program program(readFile(Specimen(body).save("judged.cubin")));
  const sim::Program reference(readFile(Specimen(referenceBody).save("reference.cubin")));
  return judgeMadeUpLaunches(program, &reference, program.file().kernels().front(), {}, cache);
}

TEST_CASE("a race is found in an order that hides it", "[made-up]") {
  if (!haveNvidiaTool("ptxas")) return;
  const std::string store = "st.volatile.global.u32 [own], tid; ";
  const auto loadFromThread = [](int flip) {
    return "xor.b32 a, tid, " + std::to_string(flip) + "; mad.wide.u32 w, a, 4, base; ld.volatile.global.u32 b, [w]; ";
  };
  const auto [body, races] = GENERATE_COPY(table<std::string, bool>({
      {store + loadFromThread(0), false},
      {store + loadFromThread(32), true},
      {loadFromThread(32) + store, true},
      {store + "bar.sync 0; " + loadFromThread(32), false},
      {store + loadFromThread(1), true},
      {store + "bar.warp.sync -1; " + loadFromThread(1), false},
      {store + "bar.warp.sync -1; " + loadFromThread(32), true},
      {"st.volatile.global.u32 [base], 7;", false},
      {"st.volatile.global.u32 [base], tid;", true},
      {"cvt.u64.u32 w, tid; add.u64 w, w, base; st.volatile.global.u8 [w], tid;", false},
      {"red.global.add.u32 [base], tid;", false},
      {"red.global.add.u32 [base], tid; ld.volatile.global.u32 a, [base];", true},
  }));
  INFO(body);
  const sim::Outcome outcome = Specimen(body).run(64, 0, {.fixedSchedule = true, .onlyCluster = 0, .findRaces = true});
  CHECK(outcome.fault.has_value() == races);
  if (outcome.fault) CHECK(outcome.fault->kind == sim::FaultKind::DataRace);
}

TEST_CASE("made-up launches reach code behind a test of a parameter, from the cache too", "[made-up]") {
  if (!haveNvidiaTool("ptxas")) return;
  const auto storing = [](const std::string& value) {
    return "st.global.u32 [own], tid; setp.ne.u32 p, n, 4711; @p exit; ld.global.u32 a, [own+4096]; mad.lo.u32 a, a, "
           "a, " +
           value + "; st.global.u32 [own+8192], a;";
  };
  const std::string cache = scratchPath("launches");
  const sim::Judgement same = judgeMadeUp(storing("5"), storing("5"), cache);
  CHECK(same.verdict == sim::Verdict::Same);
  CHECK(same.coverage.value().executed == same.coverage.value().instructions);
  CHECK(judgeMadeUp(storing("6"), storing("5"), cache).verdict == sim::Verdict::Differs);

  const std::string plan = std::filesystem::directory_iterator(cache)->path();
  writeFile(plan, R"({"version":1,"cause":"stored","detail":"","launches":[]})");
  CHECK(judgeMadeUp(storing("6"), storing("5"), cache).cause == "stored");
  writeFile(plan, "{\"launches\":[[1");
  CHECK(judgeMadeUp(storing("6"), storing("5"), cache).verdict == sim::Verdict::Differs);
}

TEST_CASE("a parameter may point to pointers", "[made-up]") {
  if (!haveNvidiaTool("ptxas")) return;
  const std::string body = "ld.global.u64 w, [base]; mad.wide.u32 w, tid, 4, w; st.global.u32 [w], tid;";
  CHECK(judgeMadeUp(body, body).verdict == sim::Verdict::Same);
}

}  // namespace
}  // namespace ptxng::test
