"""The methods that save, build, list, copy and remove images."""

from gpud import api
from gpud.errors import GpudError, UsageError, suggestion
from gpud.images.saves import begin_image, save_image
from gpud.machines import updates
from gpud.machines.planning import check_name
from gpud.machines.rpc import Api
from gpud.machines.rpc.launch import LaunchApi
from gpud.machines.rpc.machines import catch_up
from gpud.machines.views import image_view
from gpud.remote.setup_command import digest
from gpud.runtime.methods import Login, SocketMethod, always

MOST_IMAGES = 1000


class ImagesApi(Api):
    @SocketMethod(read_only=always, needs_records=always)
    async def images(self) -> list[api.ImageView]:
        return list(map(image_view, self._services.images.everything()))

    @SocketMethod()
    async def save_image(self, name: str, image: str) -> api.ImageView:
        self._check_new_name(image)
        await catch_up([handle := self._reconciler.named(name)])
        return image_view(await save_image(handle, image))

    @SocketMethod(read_only=always)
    async def built_image(self, recipe: str, image: str) -> api.ImageView | None:
        """The image of this name, if the recipe as it stands has made it or is making it."""
        wanted = digest(self._services.config.current().recipe(recipe))
        self._check_new_name(image)
        named = [each for each in self._services.images.everything() if each.name == image]
        sound = [each for each in named if not (each.failure or each.removing)]
        if any(each.recipe_digest is None for each in sound):
            raise UsageError(f"{image} was saved from a machine. Build under another name.")
        return next((image_view(each) for each in sound if each.recipe_digest == wanted), None)

    @SocketMethod(creates=True)
    async def build_image(
        self, login: Login, image: str, builder: str, options: api.UpOptions, price: float
    ) -> api.ImageView:
        recipe = options.get("recipe", "")
        if built := await self.built_image(recipe, image):
            return built
        if self._reconciler.get(builder):
            raise UsageError(f"There is already a machine called {builder}.")
        await LaunchApi(self._reconciler).up(login, builder, options, price)
        handle = self._reconciler.named(builder)
        saved = begin_image(handle, image)
        saved.recipe_digest = digest(self._services.config.current().recipe(recipe))
        updates.make_builder(handle, saved.id)  # After a crash, a builder with no image is removed.
        self._services.images.commit(saved)
        return image_view(saved)

    @SocketMethod()
    async def copy_image(self, image: str, region: str) -> api.ImageView:
        saved = self._services.images.named(image)
        if saved.source is None or saved.failure:
            raise GpudError(saved.failure or f"{image} is still being built.")
        home, book = saved.source.place, self._services.market.book
        await book.load(await self._services.accounts.of(home.cloud, home.account))
        if region not in (known := list(book.regions(home.cloud))):
            hint = suggestion(region, known) or f" It has {', '.join(sorted(known)[:20])}."
            raise UsageError(f'{home.cloud} has no region "{region[:40]}" in the settings.{hint}')
        self._services.images.want_in(saved, region)
        return image_view(saved)

    @SocketMethod()
    async def remove_image(self, image: str, region: str | None = None) -> api.ImageView:
        saved = self._services.images.named(image)
        if region is None:
            for each in self._services.images.everything():
                if each.name == image:
                    self._services.images.remove(each)
        elif region not in saved.copies or (saved.source and region == saved.source.place.region):
            raise UsageError(f"{image} has no copy in {region[:40]} but for its original.")
        else:
            self._services.images.drop_copy(saved, region)
        return image_view(saved)

    def _check_new_name(self, image: str) -> None:
        check_name(image)
        if image in ("default", "ubuntu"):
            raise UsageError(f'"{image}" names an image that every cloud has. Use another name.')
        if len(self._services.images.everything()) >= MOST_IMAGES:
            raise GpudError(f"gpud keeps at most {MOST_IMAGES} images. Remove some first.")
