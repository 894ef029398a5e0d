// The instructions that take values out of their registers and bring them back.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "ori/builder.h"

namespace ptxng::regalloc {

/// Each spilled value has one backup, itself an SSA value: a general register for a predicate, else a slot.
class SpillCode {
 public:
  SpillCode(ori::Function& fn, ori::RegFile file);

  ori::Builder& builder() { return builder_; }

  /// Whether one instruction that reads no value computes it again.
  bool isRecomputable(ori::ValueId value) const { return recomputable_[value] != 0; }
  bool hasBackup(ori::ValueId value) const { return backups_[value].valid(); }
  ori::Operand backupOf(ori::ValueId value);

  /// These return the new values.
  ori::Operand reload(ori::ValueId value);
  /// Empty unless one instruction can bring back the whole run.
  ori::Vec reloadTogether(std::span<const ori::Operand> run);
  /// A backup of a constant, a uniform value or a recomputable value.
  ori::Operand storeCopyOf(ori::Operand source);
  /// Defines the backups of `values` from the values that hold them now, with wide stores where that costs no copy.
  void store(std::span<const ori::ValueId> values, std::span<const ori::ValueId> holders);

  ori::Instr& addPhi(size_t sourceCount);
  /// Removes the added phis that merge nothing, and whatever added or recomputable instruction nothing reads.
  void removeUnneeded();

 private:
  /// Values whose slots must be adjacent.
  using Group = std::array<ori::ValueId, 4>;

  ori::Operand newBackup();
  ori::Vec recompute(const ori::Instr& def, size_t firstSlot, size_t width);
  void emitStore(const ori::Vec& backups, const ori::Vec& sources);
  size_t storeWidth(std::span<const ori::ValueId> values) const;
  bool isGroup(std::span<const ori::ValueId> values) const;
  bool areUngrouped(std::span<const ori::ValueId> values) const;
  IdMap<ori::ValueId, ori::ValueId> findTrivialPhis() const;
  bool isRemovable(const ori::Instr& instr) const;

  ori::Function& fn_;
  ori::RegFile file_;
  std::vector<ori::Instr*> unplaced_;
  ori::Builder builder_;
  IdMap<ori::ValueId, uint8_t> recomputable_;
  IdMap<ori::ValueId, ori::ValueId> backups_;
  IdMap<ori::ValueId, uint32_t> groupOf_;  ///< An index into `groups_`, whose first is empty.
  std::vector<Group> groups_;
  std::vector<ori::Instr*> phis_;
};

}  // namespace ptxng::regalloc
