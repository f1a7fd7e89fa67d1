export * from "effect/Stream"
export {
  catchCause as catchAllCause,
  fromEffectRepeat as repeatEffect,
  fromIterable as fromChunk,
  fromIterableEffectRepeat as repeatEffectChunk,
  mapArray as mapChunks,
  runForEachArray as runForEachChunk,
  TypeId as StreamTypeId,
  unwrap as unwrapScoped
} from "effect/Stream"
